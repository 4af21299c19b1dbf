"""What a worker does when it takes turns with another. Each public function answers a `Worker.call`."""

import math
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.case import Sampling
from steadybench.measure.memory import PeakMemory
from steadybench.measure.ready import FINGERPRINT
from steadybench.measure.sampler import warm_up
from steadybench.measure.suite import Json
from steadybench.measure.worker import Session

# After a pause, caches are cold and thread pools asleep. Beside a sample this long, that costs nothing.
NO_REWARM_ABOVE_S = 0.25


def get_ready(session: Session, point: Json, check: bool) -> dict[str, Any]:
    """Set the point up, call it once and check its output."""
    session.state.pop("ready", None)  # so that two fixtures are never held at once
    ready = session.state["ready"] = session.ready(point, check)
    return {"checked": ready.result.checked, FINGERPRINT: ready.fingerprint}


def warm(session: Session) -> dict[str, Any]:
    """Returns the calls that a sample needs, the limits of a case that sets its own, and the peak memory."""
    ready = session.state["ready"]
    own = ready.case.sampling
    peak = PeakMemory(ready.device, ready.framework)
    _, calls = warm_up(ready.timer, own or Sampling())
    peak_bytes = peak.host() if ready.device.kind == "cpu" else peak.accelerator()
    session.state["last_sample_s"] = 0.0
    return {
        "calls": calls,
        "fixed_calls": bool(own and own.calls_per_sample),
        "max_samples": own and (own.repeats or own.max_samples),
        "peak_mb": peak_bytes and peak_bytes / 1e6,
    }


def take_turn(session: Session, calls: int) -> float:
    """An untimed re-warm, then one sample: seconds per call."""
    timer = session.state["ready"].timer
    if session.state["last_sample_s"] < NO_REWARM_ABOVE_S:
        timer(calls)
    seconds = session.state["last_sample_s"] = timer(calls)
    if not 0 < seconds < math.inf:
        raise BenchmarkError(f"the timer read {seconds} s for {calls} calls, which cannot be a time")
    return float(seconds / calls)
