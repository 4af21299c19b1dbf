import contextlib
import copy

import jax
import numpy as np
import pytest
from made_runs import FIXTURES, MadeRun
from test_huggingface_families import MODELS
from test_model_engines import ready_points, subject_of
from test_model_planning import plan
from test_native_kernels import needs_compiler

from steadybench import BenchmarkError, WrongOutput, load_checkpoint
from steadybench.measure.devices import Device
from steadybench.models import costs
from steadybench.models.checkpoint import Checkpoint, open_source
from steadybench.models.decoder import blocks
from steadybench.models.decoder.model import Decoder
from steadybench.models.decoder.ops import Dense, Ops
from steadybench.models.engines import xla
from steadybench.models.engines.load_check import errors
from steadybench.models.engines.native import panels
from steadybench.models.engines.native.ops import NativeOps
from steadybench.models.readers import stored

# The root mean square of the error, over that of normal weights. Q8_0 has 0.0053, and Q4_0 0.086.
ROUNDING = {8: 0.0056, 6: 0.023, 4: 0.076}
TOKENS = np.random.default_rng(0).integers(20, size=(2, 11))


def dense_of(ops, values, bits):
    array = ops.store_blocks(values.shape, lambda target: np.copyto(target, values), bits)
    return Dense(jax.numpy.asarray(array), None, values.shape)


def size_of(values):
    return np.sqrt(np.square(values, dtype=np.float64).mean())


@pytest.mark.parametrize("bits", ROUNDING)
def test_weights_are_rounded_finely_at_any_scale(bits):
    ops, values = Ops("int8"), np.random.default_rng(0).standard_normal((3, 96, 64), np.float32)
    scales = np.float32([1e-20, 1, 1e12])[:, None, None]
    dense = dense_of(ops, values * scales, bits)
    assert dense.weight.nbytes * 8 / values.size == bits + 0.5
    for back, original in zip(np.asarray(ops.matrix(dense)) / scales, values, strict=True):
        assert size_of(back - original) < ROUNDING[bits]


@pytest.mark.parametrize("bits", ROUNDING)
def test_odd_blocks_survive_and_a_nan_is_kept(bits):
    ops, values = Ops("int8"), np.zeros((6, 32), np.float32)
    values[1], values[2, 0], values[3, 0], values[4, 7], values[5, 3] = 1, 5, -5, np.nan, np.inf
    back = np.asarray(ops.matrix(dense_of(ops, values, bits)))
    assert not back[0].any() and not np.isfinite(back[4:]).any()
    for row in (1, 2, 3):
        assert size_of(back[row] - values[row]) < 0.1 * size_of(values[row])


def test_a_matrix_is_quantised_one_tensor_and_one_chunk_at_a_time(monkeypatch):
    values, seen = np.random.default_rng(0).standard_normal((2, 2, 5, 200), np.float32), []

    def fill_with(part):
        return lambda target: seen.append(target.size) or np.copyto(target, part)

    ops = Ops("int8")
    whole = dense_of(ops, values, 8).weight
    monkeypatch.setattr(blocks, "_BLOCKS_AT_ONCE", 4)  # less than a row
    fill = stored.stacked([fill_with(part) for part in values.reshape(4, 5, 200)])
    np.testing.assert_array_equal(ops.store_blocks(values.shape, fill, 8), whole)
    assert seen == [1000] * 4


@needs_compiler
@pytest.mark.parametrize("bits", ROUNDING)
def test_the_kernels_read_the_blocks_as_plain_jax_does(bits):
    generator = np.random.default_rng(bits)
    values = generator.standard_normal((3, 2, 37, 70), np.float32)
    x = (
        generator.integers(-(2**17), 2**17, (9, 70)).astype(np.float32) / 2**17
    )  # mixed exactly, so rounded alike
    chosen = generator.integers(3, size=(9, 2), dtype=np.int32)

    def results(ops):
        parts = values, values[0], values[0, 0], values[:, 0], values[:, 0].mT
        up, gated, table, heads, down = (dense_of(ops, part, bits) for part in parts)
        return jax.jit(
            lambda: (
                ops.matrix(up),
                ops.lookup(table, np.array([36, 0, 17])),
                ops.linear(x, table),
                ops.linear(x[:1], gated, activation="tanh"),
                ops.per_head(x.reshape(1, 3, 3, 70), heads),
                ops.experts(jax.numpy.asarray(x), chosen, up, down, "relu") / 1e4,
            )
        )()

    for ours, plain in zip(results(NativeOps("int8")), results(Ops("int8")), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)


@pytest.fixture(
    params=[
        {"kv_heads": 2, "sliding_window": True},
        {"kv_heads": 1, "differential": True},
        {"mla": True, "use_moe": True},
        "gpt2",
        "deepseek_v3",
        "gemma3_text",
    ],
    ids=lambda each: each if isinstance(each, str) else " ".join(each),
)
def folder(request, tmp_path):
    if isinstance(request.param, dict):
        return MadeRun(**request.param).save(tmp_path)
    options = copy.deepcopy(MODELS.get(request.param, {}))
    return request.getfixturevalue("save_tiny")(request.param, **options)[1]


@needs_compiler
def test_every_architecture_runs_quantised_and_as_xla_computes_it(folder):
    exact = load_checkpoint(folder, engine="native").logits(TOKENS)
    for dtype, cache_type, most in (("int8", "int8", 0.06), ("int4", "auto", 0.5)):
        plain, native = (
            load_checkpoint(folder, engine=engine, dtype=dtype, cache_type=cache_type)
            for engine in ("xla", "native")
        )
        expected = plain.logits(TOKENS, cached=dtype == "int8")
        assert 1e-3 < np.median(errors(expected, exact)) < most
        for cached in (False, True):
            assert np.median(errors(native.logits(TOKENS, cached), expected)) < 0.03
        widths = plain.ops.formats.widths(plain.architecture)
        assert costs.weight_bytes(plain.architecture, widths) == sum(array.nbytes for array in plain.weights)


def points_of(folder, suite, engine, dtype, cache_type, **section):
    settings = {engine: {"cache_type": cache_type}}
    (subject,) = plan(
        suite,
        checkpoints=str(folder),
        engines=engine,
        dtypes=dtype,
        engine_settings=settings,
        **{suite: section},
    )
    return subject, ready_points(subject)


@pytest.mark.parametrize(
    ("dtype", "setting", "cache_type", "value_bytes"),
    [
        ("int4", "auto", "float16", 2),
        ("float32", "int8", "int8", 1 + 4 / 32),
        ("int8", "bfloat16", "bfloat16", 2),
    ],
)
def test_points_say_what_ran(dtype, setting, cache_type, value_bytes, engine, tmp_path):
    run = MadeRun(dim=128, head_size=32, kv_heads=1, num_blocks=1, vocab_size=64).save(tmp_path)
    subject, (point,) = points_of(run, "batch", engine, dtype, setting, sizes=[3], context=9)
    details, is_quantised = point.result.details, dtype != "float32"
    assert point.result.checked and ready_points(subject.needs)[0].result.details["check"] == "own_pass"
    assert (details["format"], details["cache_type"]) == (dtype, cache_type)
    assert details["compute_type"] == ("int8" if is_quantised and engine == "native" else "float32")
    assert ("very slow" in point.result.notes) == (is_quantised and engine == "xla")
    assert details["kv_cache_mb"] == details["kv_cache_allocated_mb"] == 3 * 9 * 64 * value_bytes / 1e6
    moved = (details["weights_mb"] + details["kv_cache_mb"]) * 1e6 + 3 * 64 * 4
    assert point.result.workload["bytes"] == pytest.approx(moved)


@needs_compiler
def test_the_load_check_catches_a_kernel_that_misreads_its_blocks(monkeypatch):
    store = panels._fill
    subject = subject_of(FIXTURES / "v010_mha", "decode", "native", "int4").needs
    ready_points(subject)

    def misread(stored, matrix):
        def swapped(target):
            matrix.fill(target)
            target[..., :2] = target[..., 1::-1].copy()

        store(stored, matrix._replace(fill=swapped))

    monkeypatch.setattr(panels, "_fill", misread)
    with pytest.raises(WrongOutput, match="disagrees"):
        ready_points(subject)


def test_xla_does_not_hold_all_weights_in_float32(tmp_path):
    run = MadeRun(dim=256, head_size=64, num_blocks=6).save(tmp_path)
    model = load_checkpoint(run, dtype="int4")
    assert model.compile_step(1, 8).working_bytes < costs.weight_bytes(model.architecture, "float32") / 4


def test_an_unknown_cache_type_names_the_choices():
    with pytest.raises(BenchmarkError, match=r"cache_type is 'q8_0'\. Choose auto or float32 or .*int8"):
        load_checkpoint(FIXTURES / "v010_mha", cache_type="q8_0")


@pytest.fixture
def easily_rerouted(tmp_path):
    sizes = {"dim": 128, "head_size": 32, "down_dim_kv": 32, "down_dim_q": 32, "rope_dim": 16}
    return MadeRun(mla=True, use_moe=True, top_k_mlp=1, num_blocks=4, **sizes).save(tmp_path)


@needs_compiler
def test_tokens_that_rounding_sends_to_other_experts_do_not_fail_the_load_check(easily_rerouted):
    (load,) = ready_points(subject_of(easily_rerouted, "decode", "native", "int8").needs)
    assert load.result.details["check"] == "own_pass"


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_point_with_experts_is_wrong_only_if_other_tokens_disagree_too(is_faulty, tmp_path, monkeypatch):
    source = open_source(MadeRun(use_moe=True, num_blocks=1).save(tmp_path))
    call = xla.open_engine(source, "bfloat16", [9], Device()).decode(3, 9)
    rerouted = np.asarray(call.run())[:, ::-1]
    with pytest.raises(WrongOutput, match="not finite"):
        call.check(rerouted * np.nan)
    if is_faulty:
        step = Decoder.step
        monkeypatch.setattr(Decoder, "step", lambda *given: jax.tree.map(jax.numpy.negative, step(*given)))
    with pytest.raises(WrongOutput, match="disagrees") if is_faulty else contextlib.nullcontext():
        call.check(rerouted)


def test_the_memory_guard_counts_the_tensor_that_is_being_quantised(tmp_path, monkeypatch):
    run = MadeRun(dim=32, head_size=8, num_blocks=1, vocab_size=16_000).save(tmp_path)
    monkeypatch.setattr("steadybench.measure.memory.host_memory", lambda: (10**9, 2_000_000))
    load_checkpoint(run, dtype="bfloat16")
    with pytest.raises(BenchmarkError, match="the model needs about 2 MB"):
        load_checkpoint(run, dtype="int4")


def test_operations_that_know_no_cap_still_run():
    class Earlier(Ops):
        def attend(self, queries, keys, values, position, window, scale):
            return super().attend(queries, keys, values, position, window, scale)

    for name in ("v010_mha", "v010_mla"):
        expected = np.load(FIXTURES / name / "expected.npz")
        model = Checkpoint(open_source(FIXTURES / name), Earlier("float32"), Device())
        np.testing.assert_allclose(model.logits(expected["tokens"], True), expected["logits"], atol=1e-4)
