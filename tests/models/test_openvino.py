"""The real OpenVINO, on one export of a tiny model."""

import functools
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from deployed import open_in, planned

from steadybench.errors import BenchmarkError, SkipCase, Unsupported, WrongOutput
from steadybench.measure import timers
from steadybench.measure.devices import Device
from steadybench.models.engines.openvino import ENGINE, exporter
from steadybench.plugin.logits import prompt
from steadybench.toolchain.build import cache_folder

ov = pytest.importorskip("openvino")
if exporter.missing():
    pytest.skip("needs `scripts/setup openvino`", allow_module_level=True)

from openvino import opset13 as ops  # noqa: E402

from steadybench.models.engines.openvino import convert, export_script, graph, steps  # noqa: E402
from steadybench.models.engines.openvino.engine import open_model  # noqa: E402

DEFAULTS = {name: each.default for name, each in ENGINE.settings.items()}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("openvino")


@pytest.fixture(scope="module")
def exported(tiny_llama, scratch):
    with pytest.MonkeyPatch.context() as patch:
        (home := scratch / "home").mkdir()
        patch.setenv("STEADYBENCH_CACHE", str(cache_folder()))  # so that only OpenVINO could write there
        patch.setenv("HOME", str(home))
        model = open_in(tiny_llama[1], scratch, "openvino")
    assert not list(home.iterdir())
    return model


@pytest.fixture(scope="module")
def source_in(exported, scratch):
    """Compresses in this process, so that NNCF is imported once."""

    @functools.cache
    def source_in(dtype):
        if dtype == "float32":
            return exported.source
        (out := scratch / dtype).mkdir()
        convert.compress(exported.source, out, ENGINE.dtypes[dtype])
        return replace(exported.source, converted=out)

    return source_in


def opened(source, **settings):
    return open_model(source, "", [], Device(threads=1), **DEFAULTS | settings)


def edited(source, folder, edit, **saving):
    model = graph.read([source.converted / graph.MODEL_FILE])
    edit(model)
    folder.mkdir()
    ov.save_model(model, folder / graph.MODEL_FILE, **{"compress_to_fp16": False} | saving)
    shutil.copy(source.converted / "config.json", folder)
    return replace(source, converted=folder)


def node_named(model, ending):
    return next(node for node in model.get_ordered_ops() if node.get_friendly_name().endswith(ending))


def insert_after(node, make):
    users = node.output(0).get_target_inputs()
    new = make(node)
    for user in users:
        user.replace_source_output(new.output(0))


def halve_rope_base(model):
    angles = node_named(model, "rotary_emb/aten::matmul/MatMul")
    frequencies = angles.input_value(0).get_node().data
    factors = 2 ** np.linspace(0, 1, 32, endpoint=False, dtype=np.float32).reshape(frequencies.shape)
    angles.input(0).replace_source_output(ops.constant(frequencies * factors).output(0))


def rotate_heads(model):
    values = node_named(model, "layers.1.self_attn.v_proj/aten::linear/MatMul")
    insert_after(values, lambda node: ops.roll(node, np.array([64]), np.array([-1])))


def test_float32_is_float32_throughout_and_scores_as_transformers_does(exported, tiny_llama):
    import torch

    found = exported.validate()
    assert (found["check"], found["format"], found["bits_per_weight"]) == ("float32", "f32", 32)
    assert {found[name] for name in ("cache_type", "compute_type", "inference_precision")} == {"float32"}
    assert exported.facts.parameters == tiny_llama[0].num_parameters()
    pieces = list(exported.scores(tokens := prompt(512, 200)))
    expected = tiny_llama[0](torch.tensor(tokens[None]).long()).logits[0].detach().numpy()
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-4)
    assert max(map(len, pieces)) < 200
    assert not list(exported.source.converted.glob("*token*"))


@pytest.mark.parametrize(("dtype", "name"), [("float16", "f16"), ("bfloat16", "bf16")])
def test_16_bit_weights_stay_16_bits(exported, tiny_llama, scratch, dtype, name):
    found = open_in(tiny_llama[1], scratch, "openvino", dtype).validate()
    assert (found["check"], found["format"], round(found["bits_per_weight"])) == ("dequantised", name, 16)


@pytest.mark.parametrize(
    ("dtype", "name", "bits", "group"),
    [("int8", "int8_asym", 8.1, 256), ("int4", "int4_asym", 4.6, 128), ("int4_sym", "int4_sym", 4.5, 128)],
)
@pytest.mark.parametrize("attention", ["auto", "stateful"])
def test_a_quantised_model_passes_every_check(source_in, dtype, name, bits, group, attention):
    model = opened(source_in(dtype), attention=attention)
    found = model.validate()
    assert found["attention"] == attention.replace("auto", "paged")
    assert (found["check"], found["format"], found["weight_group_size"]) == ("dequantised", name, group)
    assert (round(found["bits_per_weight"], 1), found["cache_type"]) == (bits, "int8")
    assert found["weights_mb"] == pytest.approx(
        (source_in(dtype).converted / "openvino_model.bin").stat().st_size / 1e6, rel=0.01
    )
    for make in (lambda: model.prefill(70), lambda: model.decode(1, 70), lambda: model.decode(3, 70)):
        call = make()
        call.check(call.run())


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("fault", [halve_rope_base, rotate_heads])
def test_a_broken_graph_is_wrong(source_in, tmp_path, dtype, fault):
    broken = edited(source_in(dtype), tmp_path / "broken", fault)
    with pytest.raises(WrongOutput, match="dequantised weights"):
        opened(broken).validate()
    with pytest.raises(WrongOutput, match="dequantised weights"):
        open_in(broken.converted, tmp_path, "openvino").validate()


@pytest.mark.parametrize("mode", ["int8_asym", "int4_asym"])
def test_heads_that_the_converter_rotated_are_wrong(exported, tmp_path, mode):
    def rotate(model):
        matrix = node_named(model, "layers.1.self_attn.v_proj.weight")
        matrix.output(0).replace(ops.constant(np.roll(matrix.data, 64, 0)).output(0))

    (out := tmp_path / mode).mkdir()
    convert.compress(edited(exported.source, tmp_path / "rotated", rotate), out, mode)
    with pytest.raises(WrongOutput, match=r"v_proj\.weight is no rounding"):
        opened(replace(exported.source, converted=out)).validate()


@pytest.mark.parametrize(
    ("batch", "context", "reached"), [(1, 1, (1, 1)), (2, 2, (2, 2)), (3, 64, (62, 66)), (1, 512, (496, 512))]
)
def test_timed_steps_stay_near_the_context_and_never_follow_a_restore(
    exported, monkeypatch, batch, context, reached
):
    call, events = opened(exported.source, attention="stateful").decode(batch, context), []
    first = call.run()
    infer, restore = ov.InferRequest.infer, steps.Sequences.restore

    def noted_infer(request, **options):
        events.append(tuple(request.get_tensor("attention_mask").shape))
        return infer(request, **options)

    monkeypatch.setattr(ov.InferRequest, "infer", noted_infer)
    monkeypatch.setattr(
        steps.Sequences, "restore", lambda *given: events.append("restore") or restore(*given)
    )
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: events.append("clock") or 10**9 * len(events))
    assert call.timer(1) > 0 and call.timer(40) > 0
    timed = [
        at for at, event in enumerate(events[:-1]) if event != "clock" == events[at - 1] == events[at + 1]
    ]
    timed = [at for at in timed if events[at] != "restore"]
    assert len(timed) == 41
    assert {events[at] for at in timed} == {(batch, each) for each in range(reached[0], reached[1] + 1)}
    assert context == 1 or all(events[at - 2] != "restore" for at in timed)
    np.testing.assert_array_equal(call.run(), first)
    call.check(first)


def test_a_timed_prefill_starts_afresh_and_scores_only_its_last_token(exported):
    model = opened(exported.source, attention="stateful")
    sequences = model.runtime._calls.sequences
    assert model.prefill(40).timer(2) > 0
    assert (sequences.length, list(sequences._request.get_tensor("logits").shape)) == (40, [1, 1, 512])


@pytest.mark.parametrize(("batch", "context"), [(1, 1), (2, 32), (3, 33), (2, 100)])
def test_a_paged_step_is_repeated_at_its_context_for_every_sequence(exported, tiny_llama, batch, context):
    import torch

    history, tokens = prompt(512, context - 1), np.arange(batch, dtype=np.int32)
    step = exported.runtime.step(history, tokens)
    assert exported.facts.columns["attention"] == "paged" and step.timer(5) > 0
    expected = tiny_llama[0](torch.tensor([[*history, each] for each in tokens]).long()).logits[:, -1]
    np.testing.assert_allclose(step.run(), expected.detach().numpy(), atol=1e-4)
    assert exported.runtime.prefill(prompt(512, 40)).run().shape == (1, 512)


def test_a_model_with_a_window_keeps_the_stateful_attention(exported, tmp_path):
    source = edited(exported.source, tmp_path / "windowed", lambda model: None)
    (source.converted / "config.json").write_text('{"model_type": "mistral", "sliding_window": 8}')
    assert opened(source).facts.columns["attention"] == "stateful"
    with pytest.raises(Unsupported, match="sliding window"):
        opened(source, attention="paged")


def test_a_max_context_that_the_config_leaves_out_is_the_exports(exported):
    config = {key: each for key, each in exported.source.config.items() if key != "max_position_embeddings"}
    assert opened(replace(exported.source, config=config)).max_context == 512


def test_columns_give_the_settings_in_effect(source_in):
    settings = {
        "inference_precision": "float32",
        "cache_type": "float16",
        "dynamic_quantization_group_size": 0,
    }
    found = opened(source_in("int4"), **settings).validate()
    assert settings.items() <= found.items() and found["compute_type"] == "float32"
    # Whether this CPU quantises activations shows in the logits, and the columns must agree.
    models = [
        opened(source_in("int4"), **settings | {"dynamic_quantization_group_size": size}) for size in (0, 64)
    ]
    plain, asked = (next(model.scores(prompt(512, 16))) for model in models)
    expected = (0, "float32") if np.allclose(plain, asked, atol=1e-4) else (64, "int8")
    found = models[1].validate()
    assert (found["dynamic_quantization_group_size"], found["compute_type"]) == expected


def test_a_setting_that_openvino_ignores_is_skipped(source_in):
    with pytest.raises(Unsupported, match="ignores cache_type=bfloat16"):
        opened(source_in("int8"), inference_precision="float32", cache_type="bfloat16")


def test_a_ready_made_folder_needs_no_exporter(source_in, tiny_llama, tmp_path, monkeypatch):
    folder = source_in("int4").converted
    monkeypatch.setattr(exporter, "packages", lambda: tmp_path / "nothing")
    found = open_in(folder, tmp_path, "openvino").validate()
    assert (found["check"], found["format"]) == ("dequantised", "int4_asym")
    status, reason = planned(tiny_llama[1], tmp_path, "openvino").outcome
    assert status == "skipped" and "setup openvino" in reason


def test_scales_that_the_model_has_no_name_for_get_the_weaker_check(source_in, tmp_path):
    def add_scales(model):
        values = node_named(model, "layers.1.self_attn.v_proj/aten::linear/MatMul")
        insert_after(values, lambda node: node * np.linspace(0.5, 2, 128, dtype=np.float32))

    folder = edited(source_in("int4"), tmp_path / "awq", add_scales).converted
    found = open_in(folder, tmp_path, "openvino").validate()
    assert found["check"] == "own_pass" and "has no name" in found["note"]


def test_an_export_with_rounded_rope_frequencies_is_not_called_wrong(exported, tmp_path):
    folder = edited(exported.source, tmp_path / "fp16", lambda model: None, compress_to_fp16=True).converted
    found = open_in(folder, tmp_path, "openvino").validate()
    assert (found["format"], found["check"]) == ("f16", "own_pass") and "RoPE" in found["note"]


def test_a_model_without_a_cache_of_its_own_is_skipped(tmp_path):
    tokens = ops.parameter([-1, -1], np.int64, name="input_ids")
    logits = ops.gather(np.ones((8, 8), np.float32), tokens, np.array(0))
    logits.output(0).set_names({"logits"})
    ov.save_model(ov.Model([logits], [tokens]), tmp_path / graph.MODEL_FILE)
    with pytest.raises(SkipCase, match="keeps no cache"):
        open_in(tmp_path, tmp_path, "openvino")


def test_a_gpu_is_skipped(tiny_llama, tmp_path):
    outcome = planned(tiny_llama[1], tmp_path, "openvino", device=Device.named("cuda")).outcome
    assert outcome == ("skipped", "the engine openvino runs only on cpu")


def test_an_architecture_that_the_exporter_lacks_is_unsupported(exported, save_tiny, tmp_path):
    folder = save_tiny("helium", head_dim=6)[1]
    config = json.loads((folder / "config.json").read_text())
    source = replace(exported.source, config_path=folder / "config.json", config=config, converted=None)
    with pytest.raises(Unsupported, match="does not export the architecture helium"):
        convert.export(replace(source, weight_files=(folder / "model.safetensors",)), tmp_path)


def test_a_rope_setting_that_the_exporter_dropped_is_noticed():
    written = {"rope_theta": 5e5, "factor": None}
    assert export_script._holds(written | {"rope_type": "default"}, written)
    assert not export_script._holds({"rope_theta": 1e4}, written)
    assert not export_script._holds(None, written)


def test_the_installer_replaces_only_a_stale_environment_and_only_by_a_whole_one(tmp_path, monkeypatch):
    commands, code = [], 1

    def pip(command, **options):
        commands.append(command)
        for name, version in exporter.PINS.items():
            (info := tmp_path / command[command.index("--target") + 1] / f"{name}-{version}.dist-info").mkdir(
                parents=True
            )
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        return subprocess.CompletedProcess(command, code)

    monkeypatch.setattr(subprocess, "run", pip)
    (stale := tmp_path / "tools" / "packages" / "stale").mkdir(parents=True)
    with pytest.raises(BenchmarkError, match="could not install"):
        exporter.install(tmp_path / "tools", None)
    assert stale.exists()
    code = 0
    exporter.install(tmp_path / "tools", None)
    exporter.install(tmp_path / "tools", None)
    assert len(commands) == 2 and not stale.exists()
