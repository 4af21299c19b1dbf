import re
from functools import partial

import jax
import numpy as np
import pytest
from made_runs import FIXTURES, MadeRun
from test_model_planning import plan

from steadybench import SkipCase, WrongOutput, load_checkpoint
from steadybench.measure.devices import Device
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.suite import resolve
from steadybench.models import costs
from steadybench.models.decoder import mixture
from steadybench.models.decoder.cache import Slot
from steadybench.models.decoder.ops import Ops, fused_attention


def ready_points(subject):
    """Each point after its set-up, first call and check, as the harness would time it."""
    make_case = resolve(subject.builder)(subject, Device())
    return [ReadyPoint(make_case(point), point.params, point.mode, Device()) for point in subject.points]


def subject_of(folder, suite, engine="xla", dtype="float32", **section):
    return plan(suite, checkpoints=str(folder), engines=engine, dtypes=dtype, **{suite: section})[0]


@pytest.fixture
def run(tmp_path):
    return MadeRun(kv_heads=2, num_blocks=1).save(tmp_path)


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{"kv_heads": 2}, {"kv_heads": 1, "differential": True}, {"mla": True}],
    ids=["GQA", "differential MQA", "MLA"],
)
def test_a_step_copies_no_cache(options, batch_size, engine, tmp_path):
    capacity, sizes = 4099, {"dim": 256, "head_size": 64, "down_dim_kv": 96, "expansion": 1}
    checkpoint = load_checkpoint(MadeRun(**sizes, **options).save(tmp_path), engine=engine)
    step = checkpoint.compile_step(batch_size, capacity).compiled
    cache = checkpoint.new_cache(batch_size, capacity)
    addresses = [array.unsafe_buffer_pointer() for array in cache]
    inputs = np.zeros(batch_size, np.int32), np.int32(9), checkpoint.tables(capacity)
    assert [
        array.unsafe_buffer_pointer() for array in step(checkpoint.weights, *inputs, cache)[1]
    ] == addresses
    cache_bytes = costs.cache_bytes(checkpoint.architecture, "float32", batch_size, capacity)
    one_array_bytes = cache_bytes / 2 / checkpoint.architecture.cache_slots_per_block
    assert step.memory_analysis().alias_size_in_bytes == cache_bytes
    assert step.memory_analysis().temp_size_in_bytes < one_array_bytes / 2
    assert not re.search(rf"\[[\d,]*{capacity},(64|100)\]\S* copy\(", step.as_text())


def test_the_load_point_describes_the_checkpoint_and_warns():
    (load,) = ready_points(subject_of(FIXTURES / "v010_lora_lost", "decode").needs)
    assert "LoRA" in load.result.notes
    assert load.result.details["weights_file"] == "best_model_weights.msgpack"
    details = load.result.details
    assert details["theoretical_cache_mb"] == details["cache_values_per_token"] * 64 * 4 / 1e6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_points_are_checked_sized_and_repeatable(dtype, engine, run):
    (prefill,) = ready_points(subject_of(run, "prefill", engine, dtype, lengths=[40]))
    (batch,) = ready_points(subject_of(run, "batch", engine, dtype, sizes=[3], context=40))
    for point, sequences, tokens in ((prefill, 1, 40), (batch, 3, 3)):
        details = point.result.details
        cache_mb = sequences * 40 * 24 * (4 if dtype == "float32" else 2) / 1e6
        assert point.result.checked and point.result.workload["tokens"] == tokens
        assert details["kv_cache_mb"] == details["kv_cache_allocated_mb"] == cache_mb
        assert ("very slow" in point.result.notes) == (engine == "xla" and dtype == "bfloat16")
        assert (details["xla_flops"] is None) == (engine == "native")
        assert point.timer(2) > 0


def test_one_prefill_serves_every_context_from_one_to_the_longest(run, monkeypatch):
    from steadybench.models.decoder.loaded import LoadedModel

    lengths, compile_prefill = [], LoadedModel.compile_prefill
    monkeypatch.setattr(
        LoadedModel, "compile_prefill", lambda *given: lengths.append(given[2]) or compile_prefill(*given)
    )
    assert len(ready_points(subject_of(run, "decode", contexts=[1, 40]))) == 2
    assert lengths == [40]


def test_points_that_do_not_apply_or_fit_are_skipped(run, monkeypatch):
    with pytest.raises(SkipCase, match="max_context of 40"):
        ready_points(subject_of(run, "decode", contexts=[41]))
    with pytest.raises(SkipCase, match="not autoregressive"):
        ready_points(subject_of(FIXTURES / "v0414_diffusion", "decode").needs)
    monkeypatch.setattr("steadybench.measure.memory.host_memory", lambda: (10**9, 10**9))
    with pytest.raises(SkipCase, match="predicted not to fit"):
        ready_points(subject_of(run, "batch", sizes=[10**6], context=40))


@pytest.mark.parametrize(("suite", "section"), [("decode", {"contexts": [9]}), ("prefill", {"lengths": [9]})])
def test_a_step_that_does_not_write_its_cache_is_wrong(suite, section, run, monkeypatch):
    monkeypatch.setattr("jax.lax.dynamic_update_slice", lambda old, *_, **__: old)
    with pytest.raises(WrongOutput, match="disagrees"):
        ready_points(subject_of(run, suite, **section))


def test_weights_with_nan_are_wrong(tmp_path):
    run = MadeRun(num_blocks=1)
    run.tree["norm_f"]["scale"][0] = np.nan
    with pytest.raises(WrongOutput, match="not finite"):
        ready_points(subject_of(run.save(tmp_path), "decode").needs)


@pytest.mark.parametrize("rows", [1, 9])
def test_only_the_chosen_experts_run(rows):
    ran = []

    def expert(x, factor):
        jax.debug.callback(lambda factor: ran.append(int(factor)), factor)
        return x * factor

    chosen = np.tile(np.int32([5, 2]), (rows, 1))
    mixed = jax.jit(partial(mixture.run_chosen, expert))(
        np.ones((rows, 1), np.float32), chosen, (np.arange(8.0),)
    )
    np.testing.assert_array_equal(mixed[..., 0], chosen)
    assert set(ran) == {2, 5}


@pytest.mark.parametrize("position", [None, 4])
def test_the_call_of_fused_attention_matches_ours_and_lowers_for_cuda(position):
    generator, length = np.random.default_rng(0), 1 if position else 8
    queries = generator.standard_normal((2, length, 3, 16), np.float32)
    keys, values = generator.standard_normal((2, 2, 8, 16), np.float32)
    ours = jax.jit(
        lambda: Ops("float32").attend(queries, Slot(keys, 0, 2), Slot(values, 0, 2), position, None, 0.3)
    )
    fused = jax.jit(lambda: fused_attention(queries, keys, values, position, 0.3, "xla"))
    np.testing.assert_allclose(fused(), ours(), atol=1e-5)
    assert "HIGHEST" in ours.trace().lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 4}),
        ("mixtral", {"num_local_experts": 3, "sliding_window": None, "intermediate_size": 32}),
        ("mamba", {}),
    ],
)
def test_the_engine_transformers_runs_any_causal_model(family, options, save_tiny):
    model, folder = save_tiny(family, **options)
    subject = subject_of(folder, "batch", "transformers", sizes=[1, 3], context=9)
    (load,) = ready_points(subject.needs)
    assert round(load.result.details["params_m"] * 1e6) == model.num_parameters()
    assert load.result.details["cache_values_per_token"] == (0 if family == "mamba" else 2 * 2 * 2 * 6)
    points = [
        *ready_points(subject),
        *ready_points(subject_of(folder, "prefill", "transformers", lengths=[1, 9])),
    ]
    for point in points:
        assert point.result.checked and ("flops" in point.result.workload) == (family != "mamba")
        if family != "mistral":  # transformers keeps only the window
            assert point.result.details["kv_cache_mb"] == point.result.details["kv_cache_allocated_mb"]
        assert ("state moves on" in point.result.notes) == (family == "mamba" and point in points[:2])
        if family != "mamba":
            np.testing.assert_array_equal(point.call(), point.call())


def test_the_engine_transformers_runs_no_code_of_the_model(save_tiny):
    folder = save_tiny("llama")[1]
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        '{"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}'
    )
    with pytest.raises(SkipCase, match="own code is never run"):
        ready_points(subject_of(folder, "decode", "transformers").needs)
    assert not (folder / "ran").exists()
