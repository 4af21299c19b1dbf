"""How many calls make a batch, and when batches end."""

import math
from collections.abc import Mapping
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.hat.rotation import MIN_STRETCH_S
from steadybench.measure.case import Sampling

# What a function that allocates its result may leak while it is timed.
LEAK_LIMIT_BYTES = 512 << 20
MALLOC_OVERHEAD_BYTES = 32
# Of the calls that the leak limit allows, calibration and the timed batches each get this share. The rest is
# for warm-up, and for a function that runs faster than calibration said.
LEAK_SHARE = 0.25


def affordable_calls(result_bytes: list[int]) -> float:
    """Calls for calibration, and again for timing, given the sizes of the results that each call leaks."""
    leak = sum(size + MALLOC_OVERHEAD_BYTES for size in result_bytes)
    return LEAK_SHARE * LEAK_LIMIT_BYTES / leak if leak else math.inf


def plan_batches(
    timing: Mapping[str, Any], call_s: float, max_calls: float, warmed_s: float = 0.0
) -> tuple[Sampling, str]:
    """Batches until both `min_batches` and `min_time_s` are met, and a note if a leak rules that out.

    A batch has `min_calls` calls, or more where the clock could not resolve it or where `min_time_s` would
    take over `max_batches` of them. The calls that checked the function, for `warmed_s`, count as warm-up.
    """
    batches, time_s = timing["min_batches"], timing["min_time_s"]
    batch_s = max(MIN_STRETCH_S, time_s / timing["max_batches"])
    calls = max(timing["min_calls"], math.ceil(batch_s / call_s))
    if max(batches * calls, time_s / call_s) <= max_calls:
        warmup = timing["warmup_calls"]
        if max_calls < math.inf:
            warmup = min(warmup or calls, int(max_calls))
        warmup_s = max(0.0, Sampling.warmup_s - warmed_s)
        return Sampling(time_s, batches, time_s, warmup_s=warmup_s, warmup=warmup, calls_per_sample=calls), ""
    cure = "name its `deallocator`"
    if max_calls < 1:
        raise BenchmarkError(f"each call leaks a result too large to repeat; {cure}.")
    batches = min(batches, int(max_calls))
    calls = int(max_calls) // batches
    note = f"stopped at {batches * calls:,} calls, short of the minimums, as each leaks its result; {cure}"
    return Sampling(warmup=1, repeats=batches, calls_per_sample=calls), note
