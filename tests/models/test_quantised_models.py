"""The engine `transformers`: its scores, its narrower dtypes, and quantised folders."""

import json
import shutil
import sys

import numpy as np
import pytest
from deployed import open_in

from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.models.engines import hf_loading, hf_quantised, hf_torchao
from steadybench.plugin.logits import prompt

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {}), ("mistral", {"sliding_window": 5}), ("mamba", {"state_size": 4})],
)
def test_scores_in_pieces_are_those_of_one_pass(save_tiny, tmp_path, monkeypatch, family, options):
    monkeypatch.setattr("steadybench.models.engines.hf_transformers.SCORED_TOKENS", 7)
    model, folder = save_tiny(family, **options)
    tokens = prompt(53, 17)
    pieces = list(open_in(folder, tmp_path, "transformers").scores(tokens))
    assert max(map(len, pieces)) == 7
    expected = model(torch.tensor(tokens[None]).long()).logits[0].detach().numpy()
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-3)


def test_float16_runs_and_says_so(tiny_llama, tmp_path):
    engine = open_in(tiny_llama[1], tmp_path, "transformers", "float16")
    assert engine.validate()["check"]
    call = engine.decode(2, 9)
    call.check(call.run())
    assert (call.details["format"], call.details["bits_per_weight"]) == ("float16", 16)


def test_attention_is_what_was_asked_for_or_skipped(tiny_llama, save_tiny, tmp_path):
    for given, used in [("auto", "sdpa"), ("eager", "eager")]:
        engine = open_in(tiny_llama[1], tmp_path, "transformers", attention=given)
        assert engine.prefill(3).details["attention"] == used
    with pytest.raises(SkipCase, match="no `attention: sdpa`"):
        open_in(save_tiny("bloom")[1], tmp_path, "transformers", attention="sdpa")


@pytest.fixture
def torchao():
    return pytest.importorskip("torchao")


@pytest.mark.parametrize(("dtype", "matrix_bits"), [("int8", 8.1), ("int4", 4.25)])
def test_sizes_follow_the_quantised_tensors(torchao, tiny_llama, tmp_path, dtype, matrix_bits):
    engine = open_in(tiny_llama[1], tmp_path, "transformers", dtype)
    assert engine.validate()["check"] == "dequantised"
    call = engine.decode(1, 2)
    call.check(call.run())
    packed = sum(each.numel() for name, each in tiny_llama[0].named_parameters() if "proj" in name)
    size = (packed * matrix_bits + (tiny_llama[0].num_parameters() - packed) * 16) / 8
    assert call.details["format"] == f"torchao {dtype}"
    assert call.details["weights_mb"] * 1e6 == pytest.approx(size, rel=0.005)
    assert call.work["bytes"] == pytest.approx(size, rel=0.01)


def _wrong_rope_base(model):
    model.model.rotary_emb.inv_freq **= 0.75


def _rotated_heads(model):
    weight = model.model.layers[1].self_attn.v_proj.weight
    weight.data = weight.data.roll(model.config.head_dim, 0)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("fault", [_wrong_rope_base, _rotated_heads])
def test_a_broken_quantised_model_is_wrong(torchao, tiny_llama, tmp_path, monkeypatch, dtype, fault):
    quantise = hf_torchao.quantise
    monkeypatch.setattr(hf_torchao, "quantise", lambda model, *rest: fault(model) or quantise(model, *rest))
    with pytest.raises(WrongOutput):
        open_in(tiny_llama[1], tmp_path, "transformers", dtype).validate()


def test_gpt2s_transposed_layers_are_quantised_too(torchao, save_tiny, tmp_path):
    engine = open_in(save_tiny("gpt2", spread=0.1)[1], tmp_path, "transformers", "int8")
    assert engine.validate()["check"] == "dequantised"
    assert engine.stored_as()["bits_per_weight"] < 11


def test_random_weights_are_quantised_and_checked(torchao, save_tiny, tmp_path):
    shutil.copy(save_tiny("llama")[1] / "config.json", tmp_path)
    assert (
        open_in(tmp_path, tmp_path / "scratch", "transformers", "int8").validate()["check"] == "dequantised"
    )


def test_a_model_that_int4_does_not_fit_is_skipped(torchao, save_tiny, tmp_path):
    engine = open_in(save_tiny("llama")[1], tmp_path, "transformers", "int4")
    assert engine.validate()["check"] == "own_pass"  # another device might run it
    with pytest.raises(SkipCase, match="no linear layer of a shape"):
        engine.prefill(2)


def test_without_torchao_the_command_is_named(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr(hf_quantised, "find_spec", lambda name: None)
    with pytest.raises(SkipCase, match="setup torch-compile"):
        open_in(tiny_llama[1], tmp_path, "transformers", "int8")


@pytest.fixture(scope="module")
def int8_folder(tiny_llama, tmp_path_factory):
    recipe = pytest.importorskip("torchao.quantization").Int8WeightOnlyConfig(set_inductor_config=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tiny_llama[1], dtype=torch.bfloat16, quantization_config=transformers.TorchAoConfig(recipe)
    )
    model.save_pretrained(folder := tmp_path_factory.mktemp("int8"), max_shard_size="1MB")
    return folder


def _changed(folder, tmp_path, **config):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | config))
    return copy


def test_a_quantised_folder_runs_as_stored_and_none_of_its_code(int8_folder, tmp_path):
    folder = _changed(int8_folder, tmp_path, auto_map={"AutoModelForCausalLM": "own.Model"})
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text("raise SystemExit('its code ran')")
    engine = open_in(folder, tmp_path, "transformers")
    assert engine.validate()["check"] == "dequantised"
    call = engine.prefill(5)
    call.check(call.run())
    assert call.details["format"] == "torchao int8"
    stored = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    assert call.details["weights_mb"] * 1e6 == pytest.approx(stored, rel=0.02)


def test_missing_and_unused_weights_of_a_quantised_folder_are_named(int8_folder, tmp_path):
    with pytest.raises(BenchmarkError, match=r"layers\.2\..* is missing"):
        open_in(
            _changed(int8_folder, tmp_path / "a", num_hidden_layers=3), tmp_path, "transformers"
        ).validate()
    engine = open_in(_changed(int8_folder, tmp_path / "b", num_hidden_layers=1), tmp_path, "transformers")
    assert "does not use: model.layers.1." in engine.prefill(2).details["note"]


@pytest.mark.parametrize(
    ("config", "side_file", "cause"),
    [
        ({"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, None, "gives a `quant_method`"),
        ({"quantization_config": {"quant_method": "exl2"}}, None, "no `quant_method: exl2`"),
        ({}, "hf_quant_config.json", "does not read hf_quant_config.json"),
    ],
)
def test_quantisation_that_transformers_would_ignore_is_skipped(
    tiny_llama, tmp_path, config, side_file, cause
):
    folder = _changed(tiny_llama[1], tmp_path, **config)
    if side_file:
        (folder / side_file).write_text('{"quantization": {"quant_algo": "FP8"}}')
    with pytest.raises(SkipCase, match=cause):
        open_in(folder, tmp_path, "transformers")


def test_a_format_without_its_library_here_keeps_its_load_check(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gptqmodel", None)
    folder = _changed(tiny_llama[1], tmp_path, quantization_config={"quant_method": "awq", "bits": 4})
    engine = open_in(folder, tmp_path, "transformers")
    assert "cannot be checked on the host" in engine.validate()["note"]
    with pytest.raises(SkipCase, match="pip install gptqmodel"):
        engine.decode(1, 2)


def _fp8(model, folder, tmp_path, monkeypatch, change=lambda tensors: None):
    from safetensors.torch import load_file, save_file

    # It asks for accelerate, which a model on one CPU never uses.
    monkeypatch.setattr(
        "transformers.quantizers.quantizer_finegrained_fp8.is_accelerate_available", lambda: True
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    folder = _changed(folder, tmp_path, quantization_config=settings)
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    for name in [name for name in tensors if "proj" in name]:
        tensors[f"{name}_scale_inv"] = torch.full([size // 128 for size in tensors[name].shape], 1 / 256)
        tensors[name] = (tensors[name] * 256).to(torch.float8_e4m3fn)
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    return open_in(folder, tmp_path, "transformers")


def test_a_model_that_is_dequantised_at_load_says_what_ran(tiny_llama, tmp_path, monkeypatch):
    details = _fp8(*tiny_llama, tmp_path, monkeypatch).prefill(2).details
    assert (details["format"], details["bits_per_weight"]) == ("float32", 32)
    assert "fp8 model dequantised" in details["note"]


def test_a_matrix_without_its_scales_is_not_timed(tiny_llama, tmp_path, monkeypatch):
    name = "model.layers.0.mlp.up_proj.weight_scale_inv"
    with pytest.raises(BenchmarkError, match=r"up_proj\.weight"):
        _fp8(*tiny_llama, tmp_path, monkeypatch, lambda tensors: tensors.pop(name)).prefill(2)


def test_no_kernel_is_fetched_from_the_hub(tiny_llama, tmp_path):
    kernels = pytest.importorskip("kernels")
    from transformers.integrations import hub_kernels

    assert not open_in(tiny_llama[1], tmp_path, "transformers").model.use_kernels
    assert kernels.get_kernel is hub_kernels.get_kernel_hub is hf_loading._no_kernel
