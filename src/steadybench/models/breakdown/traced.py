"""The parts of our decoder's step, from JAX's profiler. The program that it traces is the one that is timed."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from steadybench.measure.profiler import jax_trace
from steadybench.models.breakdown import ATTENTION, FEED_FORWARD, HEAD, REST
from steadybench.models.decoder import scopes
from steadybench.models.engines.decoder_engine import DecoderEngine, Step
from steadybench.models.engines.native.library import timed_blocks
from steadybench.traces.kernels import operations
from steadybench.traces.read import read_events
from steadybench.traces.scopes import ns_by_call, placed_operations

_MARK = "steadybench_step"
_PARTS = {scopes.ATTENTION: ATTENTION, scopes.FEED_FORWARD: FEED_FORWARD, scopes.HEAD: HEAD}


class Watcher:
    def __init__(self, engine: DecoderEngine, step: Step) -> None:
        self._step, self._kind = step, engine.device.kind
        placed = placed_operations(step.program.compiled.as_text(), {*_PARTS, scopes.WHOLE_BLOCK})
        self._scopes = {name: each.scope for name, each in placed.items()}
        self._has_whole_blocks = scopes.WHOLE_BLOCK in self._scopes.values()
        self.steps: list[dict[str, float]] = []

    def run(self) -> None:
        with jax.profiler.TraceAnnotation(_MARK):
            self._step.run().block_until_ready()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        blocks = timed_blocks() if self._has_whole_blocks else contextlib.nullcontext((1.0, 1.0))
        with tempfile.TemporaryDirectory(prefix="steadybench-trace-") as folder, blocks as halves:
            with jax_trace(Path(folder)):
                yield
            self._read(Path(folder), halves[0] / sum(halves))

    def _read(self, folder: Path, attention_share: float) -> None:
        events = read_events(folder)
        calls: Sequence[tuple[int, int]] = sorted((e.start_ns, e.end_ns) for e in events if e.name == _MARK)
        named = (
            ((event.start_ns, event.end_ns), scope)
            for event in operations(events, self._kind)
            if (scope := self._scopes.get(event.stats.get("hlo_op", event.name)))
        )
        for (start, end), by_scope in zip(calls, ns_by_call(calls, named), strict=True):
            parts = {part: by_scope.get(scope, 0.0) for scope, part in _PARTS.items()}
            parts[ATTENTION] += attention_share * by_scope.get(scopes.WHOLE_BLOCK, 0.0)
            parts[FEED_FORWARD] += (1 - attention_share) * by_scope.get(scopes.WHOLE_BLOCK, 0.0)
            parts[REST] = end - start - sum(parts.values())
            self.steps.append({part: ns / 1e9 for part, ns in parts.items()})
