"""The check that engines with formats of their own share, on a small engine that can be broken at will."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from steadybench.errors import WrongOutput
from steadybench.measure.devices import Device
from steadybench.models.engines.runtime import Facts, Prepared, Rounding, Unreadable
from steadybench.models.engines.runtime_model import RuntimeModel
from steadybench.models.source import inspect_folder

torch = pytest.importorskip("torch")


def in_blocks(values, bits):
    blocks = values.reshape(-1, 32)
    scales = blocks.abs().amax(1, keepdim=True).clamp_min(1e-30) / (2 ** (bits - 1) - 1)
    return ((blocks / scales).round() * scales).reshape(values.shape)


class Quantised:
    """Rounds weights to `bits`, and the inputs of products to 8."""

    def __init__(self, model, bits, readable=True):
        self.model, self.readable = copy.deepcopy(model).requires_grad_(False), readable
        for weight in self.model.parameters():
            weight.copy_(in_blocks(weight, bits) if weight.ndim == 2 else weight)
        for module in self.model.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(lambda _, inputs: in_blocks(inputs[0], 8))
        count, config = model.num_parameters(), model.config.to_dict()
        sizes = (512, 512, count, count * (bits + 0.5) // 8, 0)
        self.facts = Facts(f"int{bits}", *sizes, "float32", 4, "int8", Rounding(activation_block=32), config)

    def scores(self, tokens):
        yield self.model(torch.tensor(tokens)[None].long()).logits[0].numpy()

    def prefill(self, tokens):
        return Prepared(lambda: next(self.scores(tokens))[-1:], None)

    def step(self, history, tokens):
        return Prepared(
            lambda: np.concatenate([self.prefill(np.r_[history, each]).run() for each in tokens]), None
        )

    def weights(self, names):
        if not self.readable:
            raise Unreadable("they are packed")
        return ((name, weight.numpy()) for name, weight in self.model.named_parameters())


def validate(runtime, folder, ready_made=False):
    return RuntimeModel(runtime, replace(inspect_folder(folder), ready_made=ready_made), Device()).validate()


def halve_rope_base(runtime):
    runtime.model.model.rotary_emb.inv_freq *= 2 ** torch.linspace(0, 1, 33)[:-1]


def rotate_heads(runtime):
    weight = runtime.model.model.layers[1].self_attn.v_proj.weight
    weight.copy_(weight.roll(64, 0))


@pytest.mark.parametrize("ready_made", [False, True])
@pytest.mark.parametrize("bits", [8, 4])
def test_honest_rounding_passes_and_a_wrong_rope_base_does_not(tiny_llama, bits, ready_made):
    model, folder = tiny_llama
    found = validate(runtime := Quantised(model, bits), folder, ready_made)
    assert (found["check"], found["note"], found["bits_per_weight"]) == ("dequantised", "", bits + 0.5)
    halve_rope_base(runtime)
    with pytest.raises(WrongOutput, match="disagrees with float32 on its dequantised weights"):
        validate(runtime, folder, ready_made)


@pytest.mark.parametrize("bits", [8, 4])
def test_heads_that_the_converter_rotated_are_wrong_though_the_engine_runs_them_faithfully(tiny_llama, bits):
    model, folder = tiny_llama
    rotate_heads(runtime := Quantised(model, bits))
    with pytest.raises(WrongOutput, match=r"layers\.1\.self_attn\.v_proj\.weight is no rounding"):
        validate(runtime, folder)


def test_unreadable_weights_get_the_weaker_check_and_say_so(tiny_llama):
    model, folder = tiny_llama
    found = validate(runtime := Quantised(model, 4, readable=False), folder)
    assert found["check"] == "own_pass" and found["note"].endswith("against the checkpoint: they are packed")
    runtime.model.lm_head.weight = torch.nn.Parameter(runtime.model.lm_head.weight.roll(1, 0), False)
    with pytest.raises(WrongOutput, match="far from the checkpoint"):
        validate(runtime, folder)


def test_a_step_that_ignores_its_cache_is_wrong(tiny_llama):
    model, folder = tiny_llama
    runtime = Quantised(model, 8)
    runtime.step = lambda history, tokens: runtime.prefill(tokens[:1])
    with pytest.raises(WrongOutput, match="cached decoding"):
        validate(runtime, folder)
    call = RuntimeModel(runtime, inspect_folder(folder), Device()).decode(1, 40)
    with pytest.raises(WrongOutput):
        call.check(call.run())


def test_a_step_moves_the_bytes_of_the_real_format(tiny_llama):
    model, folder = tiny_llama
    runtime = Quantised(model, 4)
    call = RuntimeModel(runtime, inspect_folder(folder), Device()).decode(1, 10)
    cache, logits = 10 * 2 * 2 * 128 * 4, 512 * 4
    assert call.work["bytes"] == pytest.approx(runtime.facts.weight_bytes + cache + logits, abs=2)
    assert call.details["kv_cache_mb"] == cache / 1e6
