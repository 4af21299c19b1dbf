"""From the profilers' own output to stacks. Real calls run here, but no test rests on how long they take."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadybench import function_case
from steadybench.errors import SkipCase
from steadybench.explain import views
from steadybench.explain.profile import Profile
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.stacks import requests
from steadybench.traces import torch_stacks
from steadybench.traces.callgraph import own_seconds
from steadybench.traces.read import Event
from steadybench.traces.stacks import FUNCTION, LIBRARY, OPERATION, Frame, Timeline, time_by_stack


def profiled(case):
    ready = lambda point: ReadyPoint(replace(case, watched=True), {}, "hot_op", Device())  # noqa: E731
    session = SimpleNamespace(ready=ready, state={})
    requests.begin(session, {})
    requests.take_turn(session)
    requests.take_turn(session)
    found = Profile.from_json(requests.finish(session))
    assert found.turns_ms.shape == (2, len(found.stacks)) and sys.gettrace() is sys.getprofile() is None
    return found


def rows(found):
    return {(views.owner(stack).name, views.callee(stack)) for stack in found.stacks}


def key(value):
    return -value


def order(values):
    values.sort(key=key)
    return np.argsort([value % 7 for value in values])


def test_library_calls_and_comprehensions_go_to_the_users_function_and_renewing_inputs_to_none(monkeypatch):
    monkeypatch.setattr(requests, "_framework", lambda *_: None)  # earlier tests may have left JAX arrays
    found = profiled(function_case(order, inputs=lambda: list(range(50)), fresh_inputs=True))
    assert {name for name, _ in rows(found)} == {views.OUTSIDE.name, "order", "key"}
    assert ("order", "numpy.argsort") in rows(found)
    calls = {frame.name: count for frame, count in found.calls.items() if frame.kind == FUNCTION}
    assert calls == {"order": 1, "key": 50}


def test_a_case_with_its_own_timer_is_declined():
    case = BenchmarkCase("c", "g", ({},), id, id, id, timer=lambda _: float)
    with pytest.raises(SkipCase, match="timed outside Python"):
        profiled(case)


def scores(x):
    return x @ x.T


def test_torch_ops_are_under_their_modules_paths_annotations_and_functions():
    import torch

    net = torch.nn.ModuleDict({"first": torch.nn.Linear(8, 8), "second": torch.nn.Linear(8, 8)})
    net.forward = lambda x: net["first"](net["second"](x).tanh())

    def infer(x):
        with torch.profiler.record_function("my head"):
            y = net(x).exp()
        return scores(y)

    found = profiled(function_case(infer, torch.ones(4, 8)))
    assert {("first", "aten::linear"), ("my head", "aten::exp"), ("scores", "aten::matmul")} <= rows(found)
    assert [frame.name for stack in found.stacks for frame in stack[-1:] if frame.name in net] == [
        "second",
        "first",
    ]


def test_jax_ops_are_under_their_scopes_their_jitted_functions_and_whoever_launched_them():
    import jax

    @jax.jit
    def model(x):
        with jax.named_scope("encoder"), jax.named_scope("größe 1"):
            x = jax.numpy.sort(x)
        return jax.lax.fori_loop(0, 2, lambda _, y: scores(y), x)

    def one(x):
        return x @ x

    def two(x):
        return x @ x

    found = rows(profiled(function_case(lambda x: two(one(model(x))), jax.numpy.ones((64, 64)))))
    found = {(name.rpartition(".")[2], op) for name, op in found}
    assert {
        ("encoder/größe 1", "sort"),
        *((name, "dot_general") for name in ("scores", "one", "two")),
    } <= found
    assert "while" not in {op for _, op in found}


def test_a_gpu_kernel_counts_for_the_stack_that_launched_it():
    layer, op = Frame(FUNCTION, "f"), Frame(OPERATION, "aten::mm")
    host = Timeline([((0, 10), layer), ((2, 8), op), ((3, 7), Frame(OPERATION, "aten::inner"))])
    events = [
        Event("host", "1", "cudaLaunchKernel", 4, 5, {"correlation": 7}, "cuda_runtime"),
        Event("gpu", "7", "sgemm", 20, 90, {"correlation": 7}, "kernel"),
    ]
    ns, _ = time_by_stack([((0, 100), 0)], host, torch_stacks.kernel_stacks(events, host), [])
    assert ns[0] == {(layer,): 4, (layer, op): 76, (): 20}


SPANS = st.lists(
    st.tuples(st.tuples(st.integers(0, 60), st.integers(0, 60)).map(sorted), st.sampled_from("abc"))
)


@given(SPANS, SPANS)
def test_a_windows_parts_add_up_to_its_length(on_host, elsewhere):
    host = Timeline((span, Frame(FUNCTION, name)) for span, name in on_host)
    work = [(span, (Frame(OPERATION, name),)) for span, name in elsewhere]
    ns, counts = time_by_stack([((5, 20), 0), ((20, 25), 1), ((30, 50), 0)], host, work, range(100))
    assert [sum(own.values()) for own in (ns[0], ns[1], counts)] == pytest.approx([35, 5, 40])


@given(st.dictionaries(st.tuples(*[st.sampled_from("rABxy")] * 2), st.integers(1, 9), min_size=1))
def test_own_times_survive_any_call_graph(edges):
    """Capitals are the user's functions, and `r` is the harness."""

    def entry(code):
        calls = [
            SimpleNamespace(code=to, inlinetime=s, totaltime=2 * s)
            for (by, to), s in edges.items()
            if by == code
        ]
        own = sum(s for (_, to), s in edges.items() if to == code)
        return SimpleNamespace(code=code, calls=calls, inlinetime=own, totaltime=own)

    frame_of = lambda code: None if code == "r" else Frame(FUNCTION if code.isupper() else LIBRARY, code)  # noqa: E731
    seconds = own_seconds(map(entry, "rABxy"), frame_of)
    assert sum(seconds.values()) == pytest.approx(sum(edges.values()))
    for code in "ABxy" if all(to != "r" for _, to in edges) else "":
        own = sum(time for stack, time in seconds.items() if stack and stack[-1].name == code)
        assert own == pytest.approx(entry(code).inlinetime)
