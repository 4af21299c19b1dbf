"""The checks and the figures of a user's own model, in this process."""

import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_adapters import DIM, EMPTY, LOAD, NUMPY, PARAMETERS, PREFILL, READ, STEP, WRITE, edited, example

from steadybench import BenchmarkError, SkipCase, WrongOutput
from steadybench.measure.devices import Device
from steadybench.measure.shared_state import SharedState
from steadybench.models.discovery import discover
from steadybench.models.own.arrays import changed_bytes
from steadybench.models.own.model import OwnModel

WEAK = {"CONTEXT_WEIGHT = 1.0": "CONTEXT_WEIGHT = 0.002"}  # less than a step of bfloat16
PREALLOCATED = {
    "        shapes =": "        self.kept = np.zeros((2, 4, 64, 16), dtype)\n        shapes =",
    EMPTY: "self.kept[:, : len(tokens)]",
}
HONEST = {
    "in place": {},
    "functional": {WRITE: f"cache = [each.copy() for each in cache]; {WRITE}"},
    "cut, then joined": {
        WRITE: "cache = [np.concatenate([old[:, :start], new], 1) for old, new in zip(cache, (k, v))]"
    },
    "preallocated": PREALLOCATED,
    "an object": {
        "class Model:": "class Box:\n    def __init__(s, a): s.a = a\n    def __getitem__(s, i): return s.a[i]\n"
        "class Model:",
        EMPTY: f"Box({EMPTY})",
    },
    "a handle": {
        PREFILL: f"KEPT.append({EMPTY}); return self.run(tokens, 0, KEPT[-1])[0], len(KEPT) - 1",
        STEP: "return self.run(tokens[:, None], position, KEPT[cache])[0], cache",
        "class Model:": "KEPT = []\nclass Model:",
    },
    "a window": {READ: "keys, values = (each[:, max(end - 2, 0) : end] for each in cache)"},
    "one sequence": {PREFILL: f"if len(tokens) > 1: raise NotImplementedError\n        {PREFILL}"},
}
FAULTY = {
    "joined": (
        {
            WRITE: "cache = [np.concatenate(two, 1) for two in zip(cache, (k, v))]",
            EMPTY: EMPTY.replace("capacity", "0"),
        },
        "grows",
    ),
    "appended": ({STEP: f"cache.append(position); {STEP}"}, "grows"),
    "own counter": (
        {
            PREFILL: f"self.at = tokens.shape[1] - 1; {PREFILL}",
            STEP: "self.at += 1; return self.run(tokens[:, None], self.at, cache)",
        },
        "repeated at one position",
    ),
    "added to": (
        {WRITE: "cache[0][:, start:end] += k; cache[1][:, start:end] += v"},
        "repeated at one position",
    ),
    "ignored": (
        {STEP: "return self.run(tokens[:, None], position, [0 * each for each in cache])[0], cache"},
        "ignored",
    ),
    "never written": (
        {STEP: "return self.run(tokens[:, None], position, [each.copy() for each in cache])[0], cache"},
        "not written",
    ),
    **{
        f"kept elsewhere, with {stand_in}": (
            {
                PREFILL: f"self.kept = {EMPTY}; return self.run(tokens, 0, self.kept)[0], {stand_in}",
                STEP: "return self.run(tokens[:, None], position, self.kept)[0], cache",
            },
            "whichever cache",
        )
        for stand_in in ("{}", "object()", "self.params")
    },
    "an empty cache and no context": (
        {
            PREFILL: f"{PREFILL}[0], {{}}",
            STEP: f"capacity = 64; return self.run(tokens[:, None], position, {EMPTY})[0], cache",
            "CONTEXT_WEIGHT * mixed": "0 * mixed",
        },
        "ignored",
    ),
    "no cache": ({PREFILL: f"{PREFILL}[0], None"}, "None as its cache"),
    "one position": (
        {
            PREFILL: f"self.at = tokens.shape[1]; {PREFILL}",
            STEP: "return self.run(tokens[:, None], self.at, cache)",
        },
        "`position`",
    ),
    "the first row's cache": (
        {
            READ: f"{READ}\n        if start: keys, values = (each[[0] * len(each)] for each in (keys, values))"
        },
        "mixed up",
    ),
}


@pytest.fixture(autouse=True)
def untouched_process(monkeypatch):
    for name in ("path", "path_hooks"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr(sys, "path_importer_cache", {})
    state = SharedState()
    yield
    state.restore()


def opened(text, dtype="float32", device=None):
    Path("mine").mkdir(exist_ok=True)
    Path("my_model.py").write_text(text)
    (found,) = discover([{"path": "mine", "adapter": "my_model.py"}])
    return OwnModel(found.source, dtype, [], device or Device())


def used(call):
    call.check(call.run())
    for _ in range(3):
        call.run()
    call.late_check()
    return call.details


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("weights", [{}, WEAK], ids=["strong", "weak"])
@pytest.mark.parametrize("kind", HONEST)
def test_an_honest_cache_passes(kind, weights, dtype):
    model = opened(edited(NUMPY, HONEST[kind] | weights), dtype)
    assert model.validate()["format"] == dtype
    for call in (lambda: model.prefill(1), lambda: model.prefill(64), lambda: model.decode(1, 64)):
        assert used(call())["first_call_ms"] > 0
    if kind != "one sequence":
        assert model.decode(4, 2).work == {"tokens": 4}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "weights", [{}, {"CONTEXT_WEIGHT = 1.0": "CONTEXT_WEIGHT = 0.02"}], ids=["strong", "weak"]
)
@pytest.mark.parametrize("kind", FAULTY)
def test_a_faulty_cache_is_wrong_and_told_how_to_mend(kind, weights, dtype):
    edits, advice = FAULTY[kind]
    with pytest.raises(WrongOutput, match=rf"my_model.py, line \d+: .*{advice}"):
        opened(edited(NUMPY, edits | weights), dtype).validate()


def test_a_slip_that_is_under_the_usual_tolerance_shows_against_the_context():
    slip = {READ: "keys, values = (each[:, bool(start) : end] for each in cache)"}
    with pytest.raises(WrongOutput, match="disagrees with prefill"):
        opened(edited(NUMPY, slip | {"CONTEXT_WEIGHT = 1.0": "CONTEXT_WEIGHT = 0.0005"})).validate()


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"CONTEXT_WEIGHT * mixed": "np.random.random() * mixed"}, "dropout"),
        ({"@ p['head'])": "@ p['head'])[:, None]"}, r"shape \[3, 1, 50\]"),
        ({"= 1.0": "= np.nan"}, "not finite"),
        ({"CONTEXT_WEIGHT * mixed": "mixed + mixed.mean(0)"}, "in a batch than alone"),
    ],
)
def test_other_wrong_logits(edits, said):
    with pytest.raises(WrongOutput, match=said):
        opened(edited(NUMPY, edits)).validate()


def test_faults_that_show_only_at_a_long_context_or_after_many_calls():
    model = opened(edited(NUMPY, {STEP: "return self.run(tokens[:, None], min(position, 20), cache)"}))
    model.validate()
    with pytest.raises(WrongOutput, match="position 31 in a batch of 2"):
        model.decode(2, 32)
    tiring = {
        STEP: f"self.calls += 1; tokens = tokens * (self.calls < 6); {STEP}",
        "vocab_size,": "calls = 0; vocab_size,",
    }
    with pytest.raises(WrongOutput, match="a repeated step gives other logits"):
        used(opened(edited(NUMPY, tiring)).decode(2, 32))


def test_a_model_that_forgets_its_context_says_that_it_could_not_be_checked():
    assert "do not depend on earlier" in opened(edited(NUMPY, {"= 1.0": "= 0.0"})).validate()["note"]


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"import ml_dtypes": "import no_such_module"}, r"my_model.py, line 1: ModuleNotFound.*Install it"),
        ({"= 1.0": "= = 1"}, r"my_model.py, line 2: SyntaxError.*Correct"),
        ({"CONTEXT_WEIGHT = 1.0": "raise SystemExit(2)"}, "line 2.*__main__"),
        ({"def load(": "def make("}, r"no `load`. Define `load\(path, dtype, device\)`"),
        ({"path, dtype, device": "path"}, r"line \d+: load cannot be called as"),
        ({LOAD: "Model(dtype)"}, "load returns None"),
        ({LOAD: "open(path + '/w.npy')"}, r"TypeError.*write `str\(path\)`"),
        ({LOAD: "return Model"}, "return an instance"),
        ({"= 50, 64": "= 50, '64'"}, "max_context = '64'"),
        ({"def step": "def decode"}, "no `step`"),
        ({PREFILL: f"{PREFILL}[0]"}, "Return the pair"),
        ({PREFILL: f"{PREFILL}[::-1]"}, "in that order"),
        ({STEP: "return 1 / 0"}, r"line 26: ZeroDivisionError.*in step\(tokens of shape \[3\], position=9"),
    ],
)
def test_a_mistake_names_its_place_and_fix(edits, said):
    with pytest.raises(BenchmarkError, match=said):
        opened(edited(NUMPY, edits)).validate()


def test_no_row_has_the_name_of_a_dtype_or_device_that_was_ignored():
    stubborn = edited(NUMPY, {LOAD: "return Model('float64')"})
    for dtype in ("bfloat16", "int8"):
        with pytest.raises(SkipCase, match=f"asked for {dtype}, but its arrays are float64"):
            opened(stubborn, dtype).validate()
    assert opened(stubborn).validate()["format"] == "float64"
    stated = opened(edited(stubborn, {"vocab_size,": "compute_type = 'bfloat16'; vocab_size,"}), "bfloat16")
    assert stated.validate().items() >= {"format": "float64", "compute_type": "bfloat16"}.items()
    with pytest.raises(SkipCase, match="device cuda, but its arrays are on cpu"):
        opened(NUMPY, device=Device.named("cuda:0"))
    with pytest.raises(SkipCase, match="only float32"):
        opened(edited(NUMPY, {LOAD: "raise NotImplementedError('only float32')"}))


@pytest.mark.parametrize(
    ("kind", "tokens", "entries"),
    [("in place", 60, 60), ("an object", 60, 60), ("preallocated", 60, 4 * 64), ("a handle", None, None)],
)
def test_sizes_are_measured_or_left_out(kind, tokens, entries):
    model = opened(edited(NUMPY, HONEST[kind]))
    description, details = model.validate(), model.decode(3, 20).details
    assert (description["params_m"], description["weights_mb"]) == (PARAMETERS / 1e6, 4 * PARAMETERS / 1e6)
    sizes = [count and count * 2 * DIM * 4 / 1e6 for count in (tokens, entries)]
    assert [details.get("kv_cache_mb"), details.get("kv_cache_allocated_mb")] == sizes


def test_a_model_may_state_its_sizes():
    stated = "parameter_count, weight_bytes, cache_bytes_per_token = 10**6, 3 * 10**6, 1000; vocab_size,"
    model = opened(edited(NUMPY, HONEST["a handle"] | {"vocab_size,": stated}))
    assert model.validate().items() >= {"params_m": 1, "weights_mb": 3}.items()
    assert model.decode(2, 10).details["kv_cache_mb"] == 0.02


@given(st.lists(st.integers(3, 5), min_size=1, max_size=4), st.data())
def test_a_written_entry_counts_whole_though_one_of_its_values_stays(shape, data):
    before = np.zeros((4, *shape, 3), np.uint16)
    after = before.copy()
    after[data.draw(st.integers(0, 3))] = 1
    after.flat[data.draw(st.integers(0, after.size - 1))] = 0
    assert (changed_bytes(before, after), changed_bytes(after, after)) == (before[0].nbytes, 0)


def test_scores_are_those_of_each_prefix():
    model, tokens = opened(NUMPY), np.arange(7, dtype=np.int32)
    own = sys.modules["steadybench_user_model"].Model("float32")
    expected = [own.prefill(tokens[None, :length], length)[0] for length in range(1, 8)]
    np.testing.assert_allclose(list(model.scores(tokens)), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_torch_example_runs_without_gradients_on_the_devices_threads(dtype):
    torch = pytest.importorskip("torch")
    model = opened(
        example("nano.py", {"model = GPT()": "model = GPT(); torch.set_num_threads(5)"}),
        dtype,
        Device(threads=1),
    )
    own = sys.modules["steadybench_user_model"].GPT()
    assert model.validate()["params_m"] == sum(each.numel() for each in own.parameters()) / 1e6
    call = model.decode(2, 16)
    assert used(call)["kv_cache_mb"] == 2 * 16 * 2 * DIM * getattr(torch, dtype).itemsize / 1e6
    assert not call.run().requires_grad and torch.get_num_threads() == 1


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("torch.set_num_threads(5)", "number of threads"),
        ("torch.set_grad_enabled(True); return self.head.forward(self.wte.weight[:1]), cache", "autograd"),
    ],
)
def test_a_torch_step_may_not_undo_that(line, said):
    pytest.importorskip("torch")
    model = opened(
        example("nano.py", {"return self(tokens[:, None]": f"{line}; return self(tokens[:, None]"})
    )
    with pytest.raises(BenchmarkError, match=said):
        used(model.decode(1, 8))


def test_the_flax_example_donates_its_cache_and_compiles_once():
    model = opened(example("flax_gpt.py"), "bfloat16")
    description = model.validate()
    assert description["weights_mb"] == 2 * description["params_m"]
    assert used(model.decode(1, 12))["kv_cache_allocated_mb"] == 12 * 2 * DIM * 2 / 1e6


def test_jax_is_waited_for_in_any_object_and_may_not_compile_in_a_timed_call():
    slow = """
import jax
from types import SimpleNamespace
work = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, y: y @ x, x))
def later(logits, cache):
    global latest
    latest = work(np.eye(256, dtype='f'))
    return logits, [*cache[:2], SimpleNamespace(work=latest)]
"""
    text = edited(NUMPY, {STEP: "return later(*self.run(tokens[:, None], position, cache))"}) + slow
    opened(text).decode(1, 8).run()
    assert sys.modules["steadybench_user_model"].latest.is_ready()
    with pytest.raises(BenchmarkError, match="compiles in every call of step"):
        used(opened(edited(text, {"latest = work(": "latest = jax.jit(lambda x: x + 1)("})).decode(1, 8))
