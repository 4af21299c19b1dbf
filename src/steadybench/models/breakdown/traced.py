"""The parts of our decoder's step, from JAX's profiler. The program that it traces is the one that is timed."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median

import jax
import numpy as np

from steadybench.measure.profiler import jax_trace
from steadybench.measure.timers import wall_timer
from steadybench.models.breakdown import ATTENTION, FEED_FORWARD, HEAD, PARTS, REST
from steadybench.models.breakdown.split import Watched
from steadybench.models.decoder import scopes
from steadybench.models.engines.decoder_engine import DecoderEngine, Step
from steadybench.models.engines.native.library import timed_blocks
from steadybench.traces.kernels import operations
from steadybench.traces.read import Event, read_events
from steadybench.traces.scopes import by_call, placed_operations, until_read

_MARK = "steadybench_step"
_PARTS = {scopes.ATTENTION: ATTENTION, scopes.FEED_FORWARD: FEED_FORWARD, scopes.HEAD: HEAD}
_PROBE_OPERATIONS, _PROBE_CALLS, _PROBE_ALTERNATIONS = 40, 20, 5


@contextlib.contextmanager
def _tracing() -> Iterator[list[Event]]:
    """The list is filled when it ends."""
    events: list[Event] = []
    with tempfile.TemporaryDirectory(prefix="steadybench-trace-") as folder:
        with jax_trace(Path(folder), detailed=False):
            yield events
        events += read_events(Path(folder))


@functools.cache
def event_seconds() -> float:
    """What the profiler adds to a call on the CPU for each event, from a program of many tiny operations."""
    chain = jax.jit(
        lambda x: functools.reduce(lambda y, _: jax.numpy.tanh(y @ x), range(_PROBE_OPERATIONS), x)
    )
    x = jax.device_put(np.eye(4, dtype=np.float32))
    timer = wall_timer(lambda: chain(x).block_until_ready())

    def typical() -> float:
        return median(timer(1) for _ in range(_PROBE_CALLS))

    costs = []
    for _ in range(_PROBE_ALTERNATIONS):
        plain = min(typical(), typical())
        with _tracing() as events:
            traced = typical()
        costs.append((traced - plain) * _PROBE_CALLS / len(events))
    return max(0.0, median(costs))


class Watcher:
    def __init__(self, engine: DecoderEngine, step: Step) -> None:
        self._step, self._kind = step, engine.device.kind
        self._placed = placed_operations(step.program.compiled.as_text(), {*_PARTS, scopes.WHOLE_BLOCK})
        self._scopes = {name: each.scope for name, each in self._placed.items()}
        self.steps: list[Watched] = []

    def run(self) -> None:
        with jax.profiler.TraceAnnotation(_MARK):
            self._step.run().block_until_ready()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        has_whole_blocks = scopes.WHOLE_BLOCK in self._scopes.values()
        blocks = timed_blocks() if has_whole_blocks else contextlib.nullcontext((1.0, 1.0))
        with blocks as halves, _tracing() as events:
            yield
        calls = sorted((event.start_ns, event.end_ns) for event in events if event.name == _MARK)
        runs = (
            ((event.start_ns, event.end_ns), event.stats.get("hlo_op", event.name))
            for event in operations(events, self._kind)
        )
        named = [(span, self._scopes.get(name) or "") for span, name in until_read(runs, self._placed)]
        share, each_s = halves[0] / sum(halves), event_seconds() if self._kind == "cpu" else 0.0
        for ns, counts in by_call(calls, named, (event.start_ns for event in events)):
            self.steps.append(Watched(_parts(ns, share) / 1e9, _parts(counts, share) * each_s))


def _parts(by_scope: Mapping[str, float], attention_share: float) -> np.ndarray:
    parts = dict.fromkeys(PARTS, 0.0)
    for scope, amount in by_scope.items():
        if scope == scopes.WHOLE_BLOCK:
            parts[ATTENTION] += attention_share * amount
            parts[FEED_FORWARD] += (1 - attention_share) * amount
        else:
            parts[_PARTS.get(scope, REST)] += amount
    return np.array(list(parts.values()))
