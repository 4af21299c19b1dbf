import shutil
from dataclasses import replace

import numpy as np
import pytest
from deployed import open_in, planned

from steadybench.errors import BenchmarkError, SkipCase, Unsupported, WrongOutput
from steadybench.measure.devices import Device
from steadybench.models.engines.llama_cpp import ENGINE, convert, installation, library, session
from steadybench.models.engines.llama_cpp.engine import open_model
from steadybench.models.source import inspect_folder
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import prompt

pytest.importorskip("llama_cpp")
gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.skipif(
    not installation.converter_version(), reason="needs `scripts/setup llama.cpp`"
)

ONE_THREAD = Device(threads=1)
SMALL = {"vocab_size": 64, "hidden_size": 128, "max_position_embeddings": 48, "spread": 0.05}
WIDE = {"intermediate_size": 64}
EXPERTS = WIDE | {"num_local_experts": 3, "num_experts_per_tok": 2}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "original_max_position_embeddings": 8192}
WINDOW = WIDE | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}


def load(source, device=ONE_THREAD, **settings):
    defaults = {name: each.default for name, each in ENGINE.settings.items()}
    return open_model(source, "", [], device, **defaults | settings)


def ready_made(*files):
    return Source("gguf", files[0], {}, files, ready_made=True)


def file_of(source):
    return source.converted / installation.FILE


def converted(folder, out, name):
    """Both steps, without their workers."""
    (out / "whole").mkdir()
    convert.to_gguf(source := inspect_folder(folder), out / "whole")
    convert.to_format(replace(source, converted=out / "whole"), out, name)
    return replace(source, converted=out)


def require_repeatable(call):
    call.check(first := call.run())
    assert 0 < (reading := call.timer(2)) < reading.spent_s  # the undoing is off the clock, but in the budget
    assert np.array_equal(call.run(), first)


def rewrite(path, out, changes=None, halved=None, **options):
    """A copy with other metadata, or in several files."""
    reader = gguf.GGUFReader(path)
    values = {
        key: (each.contents(), each.types[0]) for key, each in reader.fields.items() if key[:5] != "GGUF."
    }
    values |= changes or {}
    writer = gguf.GGUFWriter(out, values.pop("general.architecture")[0], **options)
    for key, (value, kind) in values.items():
        writer.add_key_value(key, value, kind)
    for tensor in reader.tensors:
        if tensor.name == halved:
            writer.add_tensor(tensor.name, tensor.data.astype(np.float16))
        else:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(out.parent.glob(f"{out.stem}*.gguf"))


@pytest.fixture(scope="module")
def sources(tiny_llama, tmp_path_factory):
    """As the workflow converts them."""
    scratch = tmp_path_factory.mktemp("scratch")
    found = {
        dtype: open_in(tiny_llama[1], scratch, "llama.cpp", dtype) for dtype in ("float32", "int8", "int4")
    }
    assert len([each for each in (scratch / "converted").iterdir() if each.is_dir()]) == len(found) + 1
    return {dtype: model.source for dtype, model in found.items()}


@pytest.mark.parametrize(
    ("dtype", "format", "bits", "arithmetic", "check"),
    [
        ("float32", "F32", 32, "float32", "float32"),
        ("int8", "Q8_0", 8.5, "int8", "dequantised"),
        ("int4", "Q4_K_M", 4.9, "int8", "dequantised"),
    ],
)
def test_each_format_is_checked_and_described(sources, tiny_llama, dtype, format, bits, arithmetic, check):
    model = load(sources[dtype])
    found = model.validate()
    assert (found["format"], found["compute_type"], found["check"]) == (format, arithmetic, check)
    assert found["bits_per_weight"] == pytest.approx(bits, abs=0.1)
    assert found["weights_mb"] == pytest.approx(file_of(sources[dtype]).stat().st_size / 1e6, rel=0.01)
    assert model.facts.parameters == tiny_llama[0].num_parameters()
    for call in (model.prefill(1), model.prefill(20), model.decode(1, 1), model.decode(3, 257)):
        require_repeatable(call)


def halve_rope_base(reader):
    reader.fields["llama.rope.freq_base"].parts[-1][0] /= 2


def rotate_heads(reader):
    (rows,) = (tensor.data for tensor in reader.tensors if tensor.name == "blk.1.attn_v.weight")
    rows[:] = np.roll(rows, len(rows) // 2, axis=0)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("fault", [halve_rope_base, rotate_heads])
def test_a_planted_fault_is_wrong(sources, tmp_path, dtype, fault):
    reader = gguf.GGUFReader(shutil.copy(file_of(sources[dtype]), tmp_path), "r+")
    fault(reader)
    reader.data.flush()
    with pytest.raises(WrongOutput):
        load(replace(sources[dtype], converted=tmp_path)).validate()


def test_each_product_rounds_its_input_as_its_own_weights_do(save_tiny, tmp_path):
    _, folder = save_tiny("llama", **SMALL, intermediate_size=256)
    model = load(converted(folder, tmp_path, "q4_k_m"))
    modules = ("model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj", "lm_head")
    assert [model.facts.rounding.block_of(name) for name in modules] == [32, 256, 32]
    assert "this Q4_K_M holds" in model.validate()["note"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", WIDE | {"rope_parameters": LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}}),
        ("qwen2", WIDE),
        ("qwen3", WIDE | {"head_dim": 64}),
        ("gpt2", {}),
        ("gemma", WIDE | {"head_dim": 32}),
        ("gemma2", WINDOW),
        ("gemma3_text", WINDOW | {"num_hidden_layers": 6}),
        ("mixtral", EXPERTS),
        ("qwen3_moe", EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True}),
    ],
)
def test_a_family_is_dequantised_when_converted_and_ready_made(save_tiny, tmp_path, family, options):
    original, folder = save_tiny(family, **SMALL, **options)
    source = converted(folder, tmp_path, "q8_0")
    ours, theirs = load(source), load(ready_made(file_of(source)))
    assert ours.validate()["check"] == theirs.validate()["check"] == "dequantised"
    assert theirs.facts.parameters == original.num_parameters()
    require_repeatable(call := theirs.decode(2, 40))
    assert call.work == ours.decode(2, 40).work


@pytest.mark.parametrize(
    ("family", "options"),
    [("mamba", {"intermediate_size": 256}), ("lfm2", WIDE | {"layer_types": ["conv", "full_attention"]})],
)
def test_a_recurrent_state_is_put_back(save_tiny, tmp_path, family, options):
    model = load(converted(save_tiny(family, **SMALL, **options)[1], tmp_path, "f32"))
    for context in (1, 2, 20):
        require_repeatable(model.decode(3, context))


def test_contexts_end_at_a_window_that_is_ignored(save_tiny, tmp_path):
    model = load(converted(save_tiny("mistral", **SMALL, **WIDE, sliding_window=16)[1], tmp_path, "bf16"))
    found = model.validate()
    assert (model.max_context, found["format"], found["compute_type"]) == (16, "BF16", "bfloat16")
    assert "ignores this model's sliding window" in found["note"]


def test_a_format_that_no_tensor_got_is_not_reported(save_tiny, tmp_path):
    with pytest.raises(Unsupported, match=r"blocks of Q8_0 do not divide .* in F16"):
        converted(save_tiny("llama")[1], tmp_path, "q8_0")
    model = load(ready_made(tmp_path / installation.FILE))
    assert (model.facts.format, model.facts.compute_type) == ("F16", "float16")
    assert model.facts.notes[-1].startswith("this Q8_0 holds 9")


def test_an_architecture_that_the_converter_lacks_is_unsupported(save_tiny, tmp_path):
    with pytest.raises(Unsupported, match="does not know `model_type: opt`"):
        converted(save_tiny("opt", ffn_dim=8)[1], tmp_path, "f32")


def test_long_texts_go_in_pieces(sources, tiny_llama, monkeypatch):
    import torch

    monkeypatch.setattr(session, "_BATCH", 16)
    model, tokens = load(sources["float32"], ubatch=16), prompt(512, 40)
    pieces = list(model.scores(tokens))
    assert [len(piece) for piece in pieces] == [16, 16, 8]
    expected = tiny_llama[0](torch.tensor(tokens[None]).long()).logits[0].detach().numpy()
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=0.03)
    np.testing.assert_allclose(model.prefill(40).run(), expected[-1:], atol=0.03)
    require_repeatable(model.decode(12, 33))


def test_too_many_sequences_are_skipped(sources):
    with pytest.raises(SkipCase, match="at most 256 sequences"):
        load(sources["int8"]).decode(257, 2)


def test_the_settings_in_effect_are_columns(sources):
    def columns(**settings):
        call = load(sources["int4"], **settings).decode(2, 256)
        assert call.details["kv_cache_allocated_mb"] == pytest.approx(call.details["kv_cache_mb"], rel=0.03)
        return [call.details[name] for name in ("flash_attention", "cache_type", "repack")]

    assert columns(repack=False) == ["on", "float16", "off"]
    assert columns(flash_attention="off", cache_type="f32")[:2] == ["off", "float32"]
    assert columns(cache_type="q8_0")[:2] == ["on", "q8_0"]
    with pytest.raises(SkipCase, match="requires flash_attn"):
        columns(flash_attention="off", cache_type="q8_0")


def test_settings_are_in_the_key_as_yaml_gives_them(tiny_llama, tmp_path):
    variant = planned(tiny_llama[1], tmp_path, "llama.cpp", flash_attention=False, cache_type="float32")
    assert (
        variant.base.identity["settings"].items() >= {"flash_attention": "off", "cache_type": "f32"}.items()
    )
    assert variant.base.identity["build"]


def test_a_split_file_runs_as_the_whole_one(sources, tmp_path):
    parts = rewrite(file_of(sources["int4"]), tmp_path / "parts.gguf", split_max_tensors=8)
    assert len(parts) == 3
    whole = load(ready_made(file_of(sources["int4"]))).validate()
    assert load(ready_made(*parts)).validate() == whole
    assert whole["check"] == "dequantised"


def test_metadata_that_is_not_understood_gives_the_weaker_check(sources, tmp_path):
    odd = {"llama.rope.scaling.attn_factor": (1.5, gguf.GGUFValueType.FLOAT32)}
    model = load(ready_made(*rewrite(file_of(sources["int8"]), tmp_path / "odd.gguf", odd)))
    assert model.validate()["check"] == "own_pass"
    assert model.prefill(4).work == {"tokens": 4}


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"llama.block_count": (3, gguf.GGUFValueType.UINT32)}, BenchmarkError, r"refuses it .*blk\.2\."),
        ({"general.architecture": ("novel", None)}, Unsupported, "lacks its architecture .*novel"),
    ],
)
def test_a_refused_file_gets_the_logged_cause(sources, tmp_path, changes, error, cause):
    with pytest.raises(error, match=rf"bad\.gguf: .*{cause}"):
        load(ready_made(*rewrite(file_of(sources["int8"]), tmp_path / "bad.gguf", changes)))


def test_a_norm_that_would_abort_the_library_is_unsupported(sources, tmp_path):
    files = rewrite(file_of(sources["int8"]), tmp_path / "bad.gguf", halved="output_norm.weight")
    with pytest.raises(Unsupported, match=r"bad\.gguf: its output_norm\.weight is F16"):
        load(ready_made(*files))


def test_the_cpu_never_runs_under_a_gpus_name(sources, monkeypatch):
    gpu = Device("cuda:0", "cuda")
    monkeypatch.setattr(library, "features", lambda: "CPU : AVX2 = 1 |")
    with pytest.raises(Unsupported, match="no CUDA back end"):
        load(sources["int8"], gpu)
    monkeypatch.setattr(library, "features", lambda: "CUDA : ARCHS = 900 | CPU : AVX2 = 1 |")
    monkeypatch.setattr(library.api(), "llama_supports_gpu_offload", lambda: True)
    if installation.lacks_cuda():
        with pytest.raises(Unsupported, match="all of its layers"):
            load(sources["int8"], gpu)
        assert ENGINE.missing(sources["int8"], gpu) == "this llama.cpp was built without CUDA"
    log = "offloaded {}/31 layers to GPU\n  CUDA0 model buffer size = 9.00 MiB"
    assert [session.is_offloaded(log.format(layers)) for layers in (31, 1)] == [True, False]


def test_a_build_for_a_lesser_cpu_is_refused_or_noted(sources, monkeypatch):
    monkeypatch.setattr(library, "cpu_flags", lambda: {"avx2", "avx512f"})
    monkeypatch.setattr(library, "features", lambda: "CPU : AVX2 = 1 |")
    assert "without AVX-512" in load(sources["int8"]).facts.notes[0]
    monkeypatch.setattr(library, "features", lambda: "CPU : SSE3 = 1 |")
    with pytest.raises(Unsupported, match=r"without AVX2.*setup llama\.cpp"):
        load(sources["int8"])


def test_a_ready_made_file_needs_no_converter(sources, monkeypatch, tmp_path):
    monkeypatch.setattr(installation, "converter_folder", lambda: tmp_path)
    assert ENGINE.missing(ready_made(file_of(sources["int8"])), Device()) is None
    assert ENGINE.missing(sources["int8"], Device()) == "llama.cpp's converter is not installed"


def test_a_shift_of_all_logits_is_no_fault(sources):
    model = load(sources["int8"])
    for call in (model.prefill(9), model.decode(2, 9)):
        call.check((logits := call.run()) + logits.std())
        with pytest.raises(WrongOutput):
            call.check(np.roll(logits, 1, axis=1))
