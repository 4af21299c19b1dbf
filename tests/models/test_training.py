"""The training step: its gradients, its checks, and that it stays the same work."""

import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_runs import MadeRun
from test_dantinox_runs import values
from test_huggingface_families import MODELS
from test_huggingface_models import FAMILIES, torch, transformers

from steadybench.errors import SkipCase, WrongOutput
from steadybench.measure import memory
from steadybench.measure.devices import Device
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.suite import Point, Subject
from steadybench.models import costs
from steadybench.models.architecture import ROUTER_CORRECTION
from steadybench.models.checkpoint import open_source
from steadybench.models.decoder import ops
from steadybench.models.readers.formats import read_architecture
from steadybench.models.training import with_transformers
from steadybench.models.training.experts import sort_into_tiles
from steadybench.models.training.ops import TrainingOps
from steadybench.models.training.steps import case_maker
from steadybench.models.training.trainer import BETA1
from steadybench.models.training.with_transformers import TransformersTrainer
from steadybench.models.training.with_xla import XlaTrainer

TOKENS = np.random.default_rng(0).integers(1, 53, size=(3, 15), dtype=np.int32)
ONE_BLOCK = {"num_hidden_layers": 1}
EVEN = {"hidden_size": 32, "intermediate_size": 32}  # transformers' grouped experts take no odd sizes


def ready(kind, folder, dtype="float32", batch_size=2, length=9):
    """A checked point, and its trainer."""
    source = open_source(folder, random_weights=True)
    point = Point("train", {"batch_size": batch_size, "context": length})
    subject = Subject("train", "", "", (point,), {"dtype": dtype}, source.to_json())
    trainer = kind(source, dtype, Device())
    case = case_maker(lambda *given: trainer, subject, Device())(point)
    return ReadyPoint(case, point.params, point.mode, Device()), trainer


def weights_of(trainer):
    return {name: held.weight.copy() for name, held in trainer.held()}


@pytest.fixture(autouse=True)
def quickly():
    """Optimising a program, or waiting for torch's threads, takes far longer than these models compute."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def llama(save_tiny):
    return save_tiny("llama", tie_word_embeddings=True)[1]


@pytest.fixture(scope="module")
def mixtral(save_tiny):
    return save_tiny("mixtral", num_local_experts=5, **EVEN, **ONE_BLOCK)[1]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", FAMILIES["gpt2"] | ONE_BLOCK),
        ("gemma2", MODELS["gemma2"] | ONE_BLOCK),
        ("qwen3_moe", MODELS["qwen3_moe normalised"] | ONE_BLOCK),
        ("deepseek_v3", MODELS["deepseek_v3"] | ONE_BLOCK | {"first_k_dense_replace": 0}),
    ],
)
def test_our_gradients_are_those_of_transformers(family, options, save_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(ops, "MIN_NARROW_QUERY_BLOCK", 8)  # two blocks of queries
    model, folder = save_tiny(family, **copy.deepcopy(options))
    model.set_attn_implementation("eager")
    model.set_experts_implementation("eager")
    tokens = torch.tensor(TOKENS, dtype=torch.long)
    expected = model(tokens, labels=tokens).loss
    expected.backward()
    with torch.no_grad():  # the reader then brings the gradient into our layout
        for weight in model.parameters():
            weight += weight.grad
    model.save_pretrained(tmp_path)
    before, after = values(folder), values(tmp_path)

    trainer = XlaTrainer(open_source(folder), "float32", Device())
    trainer.prepare(TOKENS)
    trainer.start()
    assert float(trainer.step(1e-3).mean()) == pytest.approx(expected.item(), rel=1e-5)
    held = dict(trainer.held())
    assert held.keys() == {name for name in before if not name.endswith(ROUTER_CORRECTION)}
    for name, own in held.items():
        np.testing.assert_allclose(
            own.mean / (1 - BETA1), after[name] - before[name], 1e-3, 2e-6, err_msg=name
        )


def test_what_only_dantinox_has_passes_the_check(tmp_path):
    options = {
        "differential": True,
        "no_sink": True,
        "use_moe": True,
        "moe_latent": True,
        "use_swiglu": False,
    }
    point, _ = ready(XlaTrainer, MadeRun(num_blocks=1, **options).save(tmp_path), length=1)
    assert point.result.checked and point.result.details["gradient_error"] < 0.01


@pytest.mark.parametrize("kind", [XlaTrainer, TransformersTrainer])
def test_steps_in_bfloat16_update_float32_weights_and_stay_where_they_are(kind, mixtral):
    point, trainer = ready(kind, mixtral, "bfloat16", length=60)
    assert 1e-4 < point.result.details["gradient_error"] < 0.2  # float32 would be nearer
    assert point.result.workload["flops"] == costs.train_work(trainer.architecture, 2, 60)["flops"]
    first = weights_of(trainer)
    state = jax.tree.leaves(getattr(trainer, "_state", ()))
    point.call()
    assert all(array.is_deleted() for array in state)  # donated
    second = weights_of(trainer)
    assert all(own.dtype == np.float32 and (own != second[name]).any() for name, own in first.items())
    for _ in range(99):
        point.call()
    point.check_late()
    moves = np.concatenate([(own - first[name]).ravel() for name, own in weights_of(trainer).items()])
    assert np.abs(moves).mean() < 1e-6  # less than one step, after a hundred


def test_a_stopped_gradient_in_our_decoder_is_wrong(save_tiny, monkeypatch):
    attend = TrainingOps.attend
    monkeypatch.setattr(
        TrainingOps,
        "attend",
        lambda self, queries, *rest: attend(self, jax.lax.stop_gradient(queries), *rest),
    )
    with pytest.raises(WrongOutput, match="disagrees with finite differences"):
        ready(XlaTrainer, save_tiny("llama", **ONE_BLOCK)[1])


class Spoilt(TransformersTrainer):
    def __init__(self, fault, *arguments):
        super().__init__(*arguments)
        self.fault = fault

    def start(self):
        super().start()
        self.fault(self._model, self._optimiser)


def on_gradient(name, change):
    return lambda model, optimiser: model.get_parameter(name).register_hook(change)


UP = "model.layers.1.mlp.up_proj.weight"
FAULTS = {
    "one block learns nothing": (on_gradient(UP, torch.zeros_like), r"layers\.\*\.mlp\.up_proj"),
    "a gradient is too large": (on_gradient("model.norm.weight", lambda own: 1.05 * own), "model.norm"),
    "a gradient is NaN": (on_gradient(UP, lambda own: own * torch.nan), "not finite"),
    "no update": (lambda model, optimiser: setattr(optimiser, "step", lambda: None), "as it was"),
    "a weight is left out": (
        lambda model, optimiser: optimiser.param_groups[0]["params"].pop(),
        "model.norm",
    ),
    "no decay": (lambda model, optimiser: optimiser.param_groups[0].update(weight_decay=0), "not AdamW's"),
    "other betas": (lambda model, optimiser: optimiser.param_groups[0].update(betas=(0.9, 0.999)), "AdamW's"),
    "another model": (lambda model, optimiser: model.model.layers.pop(1), "loss in the step differs"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_wrong(name, llama):
    fault, cause = FAULTS[name]
    with pytest.raises(WrongOutput, match=cause):
        ready(functools.partial(Spoilt, fault), llama)


def test_a_router_that_learns_nothing_is_wrong_in_bfloat16(mixtral):
    fault = on_gradient("model.layers.0.mlp.gate.weight", torch.zeros_like)
    with pytest.raises(WrongOutput, match=r"mlp\.gate"):
        ready(functools.partial(Spoilt, fault), mixtral, "bfloat16")


def test_a_loss_that_diverges_while_it_is_timed_is_wrong(llama):
    point, trainer = ready(TransformersTrainer, llama)
    trainer._model.model.norm.weight.data.fill_(torch.inf)
    point.call()
    with pytest.raises(WrongOutput, match="not finite"):
        point.check_late()


def test_transformers_trains_a_model_that_our_decoder_does_not_know(save_tiny):
    point, _ = ready(TransformersTrainer, save_tiny("gpt_neox", hidden_size=32, **ONE_BLOCK)[1])
    assert point.result.checked and point.result.workload["tokens"] == 18
    assert "flops" not in point.result.workload


def test_both_engines_have_the_flops_of_latent_attention(save_tiny):
    source = open_source(save_tiny("deepseek_v3", **copy.deepcopy(MODELS["deepseek_v3"] | ONE_BLOCK))[1])
    model = TransformersTrainer(source, "float32", Device()).architecture
    assert model.latent and model == read_architecture(source)


def test_a_router_whose_choices_cannot_be_held_is_skipped_and_not_called_wrong(save_tiny):
    with pytest.raises(SkipCase, match="topk"):
        ready(TransformersTrainer, save_tiny("phimoe", num_local_experts=4, **EVEN, **ONE_BLOCK)[1])


def test_the_flops_are_those_that_torch_counts(llama):
    from torch.utils.flop_counter import FlopCounterMode

    model = transformers.AutoModelForCausalLM.from_pretrained(llama, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.tensor(TOKENS, dtype=torch.long)).logits.sum().backward()
    batch, length = TOKENS.shape
    masked = 3 * batch * 2 * (length * (length - 1) // 2) * 2 * 2 * 24  # which torch computes too
    ours = costs.train_work(read_architecture(open_source(llama)), batch, length)["flops"]
    assert ours + masked == pytest.approx(counter.get_total_flops(), rel=1e-4)  # it counts the rotary angles


@pytest.mark.parametrize(
    ("kind", "batch_size"), [(XlaTrainer, 100), (TransformersTrainer, 100), (XlaTrainer, 10**6)]
)
def test_a_step_that_would_not_fit_is_skipped_before_it_runs(kind, batch_size, save_tiny, monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: (4e6, 4e6))
    monkeypatch.setattr(kind, "start", lambda self: pytest.fail("it started"))
    with pytest.raises(SkipCase, match="predicted not to fit"):
        ready(kind, save_tiny("llama", **ONE_BLOCK)[1], batch_size=batch_size, length=64)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_activations_of_a_long_sequence_are_predicted_from_short_ones(attention, llama, monkeypatch):
    trainer = TransformersTrainer(open_source(llama), "float32", Device(), attention)
    trainer.prepare(np.ones((1, 65), int))
    exact = trainer._activation_bytes(1, 64)
    monkeypatch.setattr(with_transformers, "_TRIAL_TOKENS", 16)
    assert trainer._activation_bytes(1, 64) == pytest.approx(exact, rel=0.05)


SORT = jax.jit(sort_into_tiles, static_argnums=(1, 2))


@settings(max_examples=30)
@given(st.lists(st.permutations(range(5)), min_size=40, max_size=40), st.integers(0, 40))
def test_every_choice_gets_a_row_of_its_experts_tile_however_uneven_the_routing(orders, alike):
    chosen = np.array([orders[0]] * alike + orders[alike:], np.int32)[:, :2]
    tiles = jax.device_get(SORT(jnp.asarray(chosen), 5, 1))
    tile_of = tiles.slots // tiles.sources.shape[1]
    assert (
        len(np.unique(tiles.slots)) == chosen.size and len(np.unique(tile_of)) == tiles.used > tile_of.max()
    )
    assert (tiles.owners[tile_of] == chosen).all()
    assert (tiles.sources.ravel()[tiles.slots] == np.arange(40)[:, None]).all()
