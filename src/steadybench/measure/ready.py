"""A point that is set up, called once and checked: the only thing that the harness times."""

import numbers
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.measure import outputs
from steadybench.measure.case import BenchmarkCase, Params
from steadybench.measure.devices import Device
from steadybench.measure.timers import cuda_timer, wall_timer
from steadybench.records.result import BenchmarkResult, plain

# The key of `Point.columns` that asks for the output's fingerprint, and of the reply that holds it. A worker of
# an earlier revision passes over it, where it would refuse a new argument.
FINGERPRINT = "output_fingerprint"
COLD_READINGS = ("compile_ms", "first_call_ms")


class ReadyPoint:
    """`call()` makes one call and waits for it, `timer(n)` times n calls, and `result` has no samples yet."""

    def __init__(
        self,
        case: BenchmarkCase,
        params: Params,
        mode: str,
        device: Device,
        check: bool = True,
        fingerprinted: bool = False,
    ) -> None:
        self.case, self.device = case, device
        fixture = case.setup(params)
        prepared = case.prepare(fixture)
        outputs.wait((fixture, prepared))
        function = case.backward if mode == "backward" else case.run
        assert function is not None
        start = perf_counter()
        output = function(prepared)
        outputs.wait(output)
        first_call_s = perf_counter() - start

        self.framework = case.framework or outputs.framework_of(output, prepared)
        if case.timer is None:
            _require_placement(device)
        seen = (params, fixture, prepared, output)
        self.result = BenchmarkResult(case.name, case.group, mode, device.name, plain(params))
        self.result.readings["first_call_ms"] = first_call_s * 1e3
        # Before the check, which may call again. A case with its own timer may return just a time.
        self.fingerprint = _fingerprint(output) if fingerprinted and case.timer is None else None
        if check and case.check is not None:
            _check(case.check, seen)
            self.result.checked = True
        self._describe(seen)

        launch: Callable[[], Any] = (
            partial(function, prepared) if mode == "hot_op" else lambda: function(case.prepare(fixture))
        )
        asynchronous = any(map(outputs.is_asynchronous, outputs.arrays(output)))
        self.call: Callable[[], Any] = (lambda: outputs.wait(launch())) if asynchronous else launch
        if case.timer is not None:
            self.timer = case.timer(prepared)
        elif device.kind == "cuda" and self.framework != "jax" and _torch_uses_cuda():
            self.timer = cuda_timer(launch, device.torch)
        else:
            self.timer = wall_timer(self.call)

    def _describe(self, seen: tuple[Params, Any, Any, Any]) -> None:
        case, result = self.case, self.result
        params, _, prepared, output = seen
        result.workload = outputs.tensor_counts(params, prepared, output)
        result.workload |= plain(case.metrics(*seen) or {}) if case.metrics else {}
        counts = [name for name, count in result.workload.items() if isinstance(count, numbers.Real)]
        units = [case.units] if isinstance(case.units, str) else case.units
        result.rated = [name for name in units or counts if name in counts]
        result.details = plain(case.details(*seen)) if case.details else {}
        result.notes = result.details.pop("note", None) or ""
        for name in COLD_READINGS:
            if (reading := result.details.pop(name, None)) is not None:
                result.readings[name] = reading


def _fingerprint(output: Any) -> dict[str, Any]:
    from steadybench.measure.fingerprint import fingerprint

    return fingerprint(output)


def _check(check: Callable[..., Any], seen: tuple[Any, ...]) -> None:
    try:
        verdict = check(*seen)
    except AssertionError as error:
        raise WrongOutput(f"the output failed its check: {error}") from error
    if isinstance(verdict, str):
        raise BenchmarkError(
            f"the check returned the text {verdict!r}. Return a boolean, or raise WrongOutput."
        )
    if verdict is not None and not (verdict.all() if hasattr(verdict, "all") else verdict):
        raise WrongOutput("the output failed its check")


def _torch_uses_cuda() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()


def _require_placement(device: Device) -> None:
    """A CPU's time must never stand under an accelerator's name."""
    if device.kind == "cpu":
        return
    if _torch_uses_cuda() and sys.modules["torch"].cuda.memory_allocated(device.torch):
        return
    if "jax" in sys.modules and sys.modules["jax"].live_arrays(device.jax().platform):
        return
    raise SkipCase(f"the case put no array on {device.name}, so it ran on the CPU")
