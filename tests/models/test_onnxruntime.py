import importlib
import json
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from deployed import open_in

from steadybench.errors import BenchmarkError, SkipCase, Unsupported, WrongOutput
from steadybench.measure.devices import Device
from steadybench.measure.suite import resolve
from steadybench.models.engines.onnxruntime import ENGINE
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import prompt

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytest.importorskip("onnxruntime_genai")
onnx_graphs = importlib.import_module("onnx_graphs")
engine, calls = (
    importlib.import_module(f"steadybench.models.engines.onnxruntime.{name}") for name in ("engine", "calls")
)

SIZES = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 96, "spread": 0.1}


def source_of(folder):
    config = folder / "config.json"
    return Source("huggingface", config, json.loads(config.read_text()), (folder / "model.safetensors",))


def ready_made(graph, config=None):
    return Source("onnx", graph, config or {}, (graph,), ready_made=True)


def opened(source, device=None, **settings):
    return engine.open_engine(source, "stored", [], device or Device(threads=1), **settings)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    made = {}

    def convert(folder, dtype, device="cpu"):
        if (key := (folder, dtype, device)) not in made:
            source, out = source_of(folder), tmp_path_factory.mktemp("onnx")
            (step,) = ENGINE.conversions(source, dtype, Device.named(device))
            resolve(step.function)(source, out, **step.options)
            made[key] = replace(source, converted=out)
        return made[key]

    return convert


def run_calls(model):
    for call in (model.prefill(9), model.decode(1, 1), model.decode(3, 9)):
        first = np.array(call.run())
        call.check(first)
        assert call.timer(2) > 0
        assert np.array_equal(call.run(), first)


@pytest.mark.parametrize(
    ("dtype", "check", "bits"),
    [
        ("float32", "float32", 32),
        ("float16", "dequantised", 16),
        ("int8", "dequantised", 12.2),
        ("int4", "dequantised", 5),
    ],
)
def test_each_dtype_passes_its_checks_and_reports_its_size(converted, tiny_llama, dtype, check, bits):
    original, folder = tiny_llama
    source = converted(folder, dtype)
    model = opened(source)
    row = model.validate()
    assert (row["format"], row["check"], row["cache_in_place"]) == (dtype, check, True)
    assert row["bits_per_weight"] == pytest.approx(bits, abs=0.1)
    assert model.facts.parameters == original.num_parameters()
    assert model.facts.lookup_bytes == (512 * 256 * 4 if dtype == "int8" else 0)
    assert sorted(os.listdir(source.converted)) == ["genai_config.json", "model.onnx", "model.onnx.data"]
    run_calls(model)


def test_the_workflow_converts_and_passes_the_settings_on(tiny_llama, tmp_path):
    settings = {"accuracy_level": 1, "graph_optimization": False, "spinning": "off"}
    row = open_in(tiny_llama[1], tmp_path, "onnxruntime", "int4", **settings).stored_as()
    assert [row[name] for name in (*settings, "compute_type")] == [1, "off", False, "float32"]


def test_accuracy_level_4_is_int8_arithmetic_and_1_is_exact(converted, tiny_llama):
    source = converted(tiny_llama[1], "int4")
    row = opened(source).stored_as()
    assert (row["accuracy_level"], row["compute_type"]) == (4, "int8")
    assert opened(source, accuracy_level=1).validate()["check"] == "dequantised"


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"tie_word_embeddings": False}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
        ("mistral", {"sliding_window": 8}),
        ("phi3", {}),
        ("gemma", {"head_dim": 16}),
        (
            "gemma3_text",
            {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
        ),
    ],
)
def test_families_converted_and_ready_made(converted, save_tiny, family, options):
    original, folder = save_tiny(family, **SIZES | options)
    source = converted(folder, "int4")
    for each in (source, ready_made(source.converted / "model.onnx", source.config)):
        model = opened(each)
        assert model.validate()["check"] == "dequantised"
        assert (model.facts.parameters, model.max_context) == (original.num_parameters(), 64)


@pytest.mark.parametrize(("head_size", "in_place"), [(8, True), (12, False)])
def test_sizes_that_no_block_or_fused_kernel_fits(converted, save_tiny, monkeypatch, head_size, in_place):
    monkeypatch.setattr(calls, "_PIECE_TOKENS", 40)
    options = {"hidden_size": 48, "head_dim": head_size, "tie_word_embeddings": True}
    original, folder = save_tiny("llama", **SIZES | options)
    model = opened(converted(folder, "int4"))
    row = model.validate()
    assert (row["check"], row["cache_in_place"]) == ("dequantised", in_place)
    assert model.facts.parameters == original.num_parameters()
    run_calls(model)


@pytest.mark.parametrize(("family", "kind"), [("llama", "linear"), ("qwen2", "yarn")])
def test_a_rope_scaling_that_the_builder_lacks_is_unsupported(converted, save_tiny, family, kind):
    rope = {"rope_type": kind, "rope_theta": 1e4, "factor": 2.0}
    with pytest.raises(Unsupported, match=f"RoPE scaling `{kind}`"):
        converted(save_tiny(family, rope_parameters=rope)[1], "float32")


def test_long_rope_is_scored_in_one_pass_and_skipped_where_it_switches(converted, save_tiny, monkeypatch):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    lengths = {"original_max_position_embeddings": 300, "max_position_embeddings": 600}
    folder = save_tiny("phi3", rope_parameters=rope, **SIZES | lengths)[1]
    monkeypatch.setattr(calls, "_PIECE_TOKENS", 200)
    model = opened(converted(folder, "float32"))
    assert model.validate()["check"] == "float32"
    last = list(model.scores(prompt(128, 320)))[-1][-1:]
    np.testing.assert_allclose(last, model.prefill(320).run(), atol=1e-4)
    with pytest.raises(SkipCase, match="LongRoPE"):
        model.decode(1, 301)


def test_a_graph_for_cuda_can_be_checked_on_the_cpu(converted, save_tiny):
    folder = save_tiny("qwen3", head_dim=16, **SIZES)[1]
    assert opened(converted(folder, "int4", "cuda")).validate()["check"] == "dequantised"
    with pytest.raises(Unsupported, match="Use float16"):
        converted(folder, "float32", "cuda")


def test_an_architecture_that_the_builder_lacks_is_unsupported(converted, save_tiny):
    with pytest.raises(Unsupported, match="cannot convert GPT2LMHeadModel"):
        converted(save_tiny("gpt2")[1], "int8")


def edited(source, folder, edit):
    graph = shutil.copytree(source.converted, folder / "edited") / "model.onnx"
    model = onnx.load(str(graph))
    edit(model.graph)
    onnx.save(model, str(graph))
    return replace(source, converted=graph.parent)


def replace_tensors(graph, word, change):
    for tensor in (each for each in graph.initializer if word in each.name):
        values = change(tensor.name, onnx.numpy_helper.to_array(tensor))
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def halve_the_rope_base(graph):
    angles = np.arange(512)[:, None] * 5000.0 ** (-np.arange(32) / 32)
    replace_tensors(graph, "_cache", lambda name, _: getattr(np, name[:3])(angles).astype(np.float32))


def rotate_the_value_heads(graph):
    def rotate(name, values):
        return np.concatenate([values[:-128], np.roll(values[-128:], 64, axis=0)])

    replace_tensors(graph, "layers.1.attn.qkv_proj", rotate)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("fault", [halve_the_rope_base, rotate_the_value_heads])
def test_a_planted_fault_is_wrong(converted, tiny_llama, tmp_path, dtype, fault):
    with pytest.raises(WrongOutput, match=r"dequantised weights|no rounding"):
        opened(edited(converted(tiny_llama[1], dtype), tmp_path, fault)).validate()


def test_a_builders_folder_without_a_config_still_has_its_work_counted(converted, tiny_llama):
    source = converted(tiny_llama[1], "int8")
    model, known = opened(ready_made(source.converted / "model.onnx")), opened(source)
    assert model.validate()["check"] == "own_pass"
    assert model.facts.parameters == known.facts.parameters
    assert model.decode(2, 8).work == known.decode(2, 8).work


def test_a_graph_that_lost_its_window_ends_there(converted, tiny_llama):
    source = converted(tiny_llama[1], "int8")
    config = source.config | {"model_type": "mistral", "sliding_window": 16}
    model = opened(ready_made(source.converted / "model.onnx", config))
    assert model.max_context == 16
    assert "sliding window" in model.validate()["note"]


def test_scores_come_in_pieces_and_a_prefill_computes_one_row(converted, tiny_llama, monkeypatch):
    model, tokens = opened(converted(tiny_llama[1], "float32")), prompt(512, 20)
    (whole,) = model.scores(tokens)
    monkeypatch.setattr(calls, "_PIECE_TOKENS", 8)
    pieces = list(model.scores(tokens))
    assert [len(piece) for piece in pieces] == [8, 8, 4]
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-4)
    assert model.prefill(20).run().base.shape == (1, 1, 512)


@pytest.mark.parametrize("options", [{}, {"merged": True}, {"external": True}, {"last_op": "Neg"}], ids=str)
def test_an_export_whose_cache_is_copied(tmp_path, monkeypatch, options):
    monkeypatch.setattr(calls, "_PIECE_TOKENS", 4)
    model = opened(ready_made(onnx_graphs.save(tmp_path / "model.onnx", **options)))
    tokens, is_sliced = prompt(onnx_graphs.VOCABULARY, 10), "last_op" not in options
    expected = onnx_graphs.expected_logits(tokens) * (1 if is_sliced else -1)
    np.testing.assert_allclose(np.concatenate(list(model.scores(tokens))), expected, atol=1e-3)
    assert model.validate()["cache_in_place"] is False
    assert model.facts.parameters == onnx_graphs.TABLE.size + onnx_graphs.LAYER.size
    assert model.facts.lookup_bytes == onnx_graphs.TABLE.nbytes
    prefill = model.prefill(10)
    assert prefill.run().base.shape[1] == (1 if is_sliced else 10)
    assert prefill.details["note"] == ("" if is_sliced else calls.EVERY_POSITION)
    run_calls(model)


@pytest.mark.parametrize("kind", ["dynamic", "qdq", "blocks"])
def test_quantised_exports_are_read_back(tmp_path, kind):
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    from steadybench.models.engines.onnxruntime.graph import Graph
    from steadybench.models.engines.onnxruntime.inventory import Inventory

    plain, path = onnx_graphs.save(tmp_path / "plain.onnx"), tmp_path / "model.onnx"
    if kind == "dynamic":
        quantization.quantize_dynamic(plain, path, per_channel=True)
    else:
        model = onnx.load(str(plain))
        for index, node in enumerate(model.graph.node):
            node.name = f"node{index}"
        kinds = ("MatMul",) if kind == "qdq" else ("MatMul", "Gather")
        format = quantization.QuantFormat.QDQ if kind == "qdq" else quantization.QuantFormat.QOperator
        quantiser = MatMulNBitsQuantizer(
            model, block_size=16, quant_format=format, op_types_to_quantize=kinds
        )
        quantiser.process()
        quantiser.model.save_model_to_file(str(path), use_external_data_format=True)
    inventory = Inventory(Graph(path))
    for matrix, exact in zip(
        inventory.matrices, (onnx_graphs.TABLE, onnx_graphs.LAYER.T, onnx_graphs.TABLE), strict=True
    ):
        assert np.linalg.norm(inventory.values(matrix) - exact) < 0.12 * np.linalg.norm(exact)
    model = opened(ready_made(path))
    facts, step = model.facts, model.decode(2, 9)
    step.check(step.run())
    if kind == "dynamic":  # a shift is honest there, and other logits are not
        step.check(step.run() + 1000)
        with pytest.raises(WrongOutput):
            step.check(step.run()[:, ::-1])
    assert facts.format == ("int8" if kind == "dynamic" else "int4")
    assert facts.parameters == onnx_graphs.TABLE.size + onnx_graphs.LAYER.size


@pytest.mark.parametrize(
    ("rename", "reason"),
    [
        ({"input_ids": "pixel_values"}, "takes no input_ids"),
        ({"logits": "last_hidden_state"}, "gives no logits"),
        ({"position_ids": "encoder_hidden_states"}, "takes 'encoder_hidden_states'"),
        ({"past_key_values.0.key": "attention_mask"}, "takes no cache"),
    ],
)
def test_other_graphs_are_unsupported(tmp_path, rename, reason):
    with pytest.raises(Unsupported, match=reason):
        opened(ready_made(onnx_graphs.save(tmp_path / "model.onnx", rename=rename)))


def test_links_into_one_store_work_and_other_ways_out_do_not(tmp_path):
    blobs, snapshot, other = (tmp_path / name for name in ("blobs", "snapshot", "other"))
    for folder in (blobs, snapshot, other):
        folder.mkdir()
    graph = onnx_graphs.save(blobs / "a", external=True)
    (blobs / "data").rename(blobs / "b")
    (snapshot / "model.onnx").symlink_to("../blobs/a")
    for folder in (snapshot, other):
        (folder / "data").symlink_to("../blobs/b")
    assert opened(ready_made(snapshot / "model.onnx")).validate()["check"] == "own_pass"

    model = onnx.load(str(graph), load_external_data=False)
    for location in ("data", "../blobs/b", str(blobs / "b")):
        model.graph.initializer[0].external_data[0].value = location
        (other / "model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(BenchmarkError, match="outside the model's folder"):
            opened(ready_made(other / "model.onnx"))


@pytest.mark.parametrize("name", ["model.onnx", "data"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    graph = onnx_graphs.save(tmp_path / "model.onnx", external=True)
    whole = (tmp_path / name).read_bytes()
    for length in [0, *np.random.default_rng(0).integers(len(whole) - 10, size=20)]:
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(BenchmarkError, match=r"model\.onnx: .*Download or export"):
            opened(ready_made(graph))


@pytest.fixture
def fake_cuda(monkeypatch):
    """The real library on the CPU, which notes what is asked of a GPU."""
    state = SimpleNamespace(starts=True, on_cpu=["Shape"], asked=[], placed=set())
    place = ort.OrtValue.ortvalue_from_numpy

    class Session(ort.InferenceSession):
        def __init__(self, model, options, providers):
            state.asked += providers
            super().__init__(model, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return ["CUDAExecutionProvider"] * state.starts + ["CPUExecutionProvider"]

        def get_provider_graph_assignment_info(self):
            assert super().get_provider_graph_assignment_info()
            nodes = [SimpleNamespace(op_type=kind) for kind in state.on_cpu]
            return [SimpleNamespace(ep_name="CPUExecutionProvider", get_nodes=lambda: nodes)]

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(
        ort, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(
        ort.OrtValue, "ortvalue_from_numpy", lambda array, *at: state.placed.add(at) or place(array)
    )
    monkeypatch.setattr("steadybench.models.engines.runtime_model.require_memory", lambda *given: None)
    return state


def test_cuda_holds_the_cache_and_never_falls_back(converted, tiny_llama, fake_cuda):
    source, gpu = converted(tiny_llama[1], "float16"), Device.named("cuda")
    run_calls(opened(source, gpu))
    assert {name for name, _ in fake_cuda.asked} == {"CUDAExecutionProvider"}
    assert fake_cuda.placed == {("cuda", 0)}
    fake_cuda.on_cpu.append("GroupQueryAttention")
    with pytest.raises(Unsupported, match="GroupQueryAttention to the CPU"):
        opened(source, gpu)
    fake_cuda.starts = False
    with pytest.raises(SkipCase, match="would have run on the CPU"):
        opened(source, gpu)


def test_a_build_without_cuda_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(SkipCase, match="onnxruntime-gpu"):
        opened(ready_made(onnx_graphs.save(tmp_path / "model.onnx")), Device.named("cuda"))
