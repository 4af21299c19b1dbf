"""What the columns, statuses and flags of a table mean. A suite adds its own with a `Guide`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from steadybench.measure.case import LESS_WORK, UNFINISHED
from steadybench.report.limits import BUSY_FLAG, OVER_PEAK_FLAG, OVER_PEAK_PCT
from steadybench.stats.rounds import DRIFT_LIMIT, NOISY_SPREAD, ROUND_RANGE_LIMIT

PACED = ("steady_*", "relative", "relative_low", "relative_high")
MEDIANS = ("median_ms", "ci_low_ms", "ci_high_ms")
TIMES = (*PACED, *MEDIANS)

WORDS = {
    "point": "One thing that was timed, with its parameters and device: a row of a table.",
    "round": "A point's samples from one fresh process. An interval needs two rounds or more.",
    "pacer": "A subject that the others take turns with. What the machine does to one it does to both, so their "
    "ratio stays. A row that took such turns is paced.",
    "pair": "Two fresh processes that take turns, one sample each. A ratio's interval needs two pairs or more.",
    "95% interval": "Where the true figure likely lies, given how the rounds or pairs varied in this run. A later "
    "run has an error of its own, and often falls outside it.",
}
STATUSES = {
    "ok": "Measured, or worked out from what was.",
    "skipped": "It does not apply, or could not be tried here. The note says why.",
    "wrong": "The output failed its check, so no time is given.",
    "oom": "It ran out of memory.",
    "timeout": "It took longer than `timeout_s`.",
    "crashed": "Its process died.",
    "error": "It raised an error, which the note gives.",
}
FLAGS = {
    "noisy": f"Samples spread by over {NOISY_SPREAD:.0%}, or rounds differ by over {ROUND_RANGE_LIMIT - 1:.0%}.",
    "drifting": f"The time moved by over {DRIFT_LIMIT:.0%} within a round, as when a machine heats up.",
    "machine_moved": f"The fixed probes differed by over {ROUND_RANGE_LIMIT - 1:.0%} between rounds, so the "
    "machine itself changed speed.",
    "contended": "Other programs kept the worker waiting for its cores.",
    "imprecise": "The interval of the ratio to the pacer was still wider than `precision` when the job's budget "
    "was spent.",
    "unpaced": "Timed alone, not in turns with the pacer; the row's `note` says why. It is ranked by its median, "
    "which moves with the machine.",
    "shared_gpu": "Another process was using the GPU.",
    LESS_WORK: "The timed calls do far less than the first, as when a function is memoised; the row's `note` says why.",
    UNFINISHED: "The call returns a lazy or running object, whose work is not in the time.",
    OVER_PEAK_FLAG: f"Over {OVER_PEAK_PCT:.0f}% of the calibrated peak, which is a measuring fault: the work is "
    "overcounted or was optimised away, or the machine was busy during calibration.",
    BUSY_FLAG: "Other programs had the cores during calibration, so the shares of the peak may be too high.",
}
COLUMNS = {
    "case": "What was timed.",
    "group": "The family of cases that it belongs to.",
    "mode": "`cold_op` builds its data structures in each call, `hot_op` reuses them, and `backward` takes gradients.",
    "params": "All of the point's parameters, as text.",
    "param_*": "A parameter of the point.",
    "dtype": "The number format that was asked for.",
    "device": "The device, by its name in the config.",
    "hardware": "The processor that the job found there.",
    "threads": "How many CPU threads the job had.",
    "host": "The machine that measured it.",
    "results": "The results folder that the row comes from.",
    "steadybench": "The release that measured it, if that was an early one.",
    "status": "Whether it was measured, and if not, why.",
    "note": "The cause of a failure or a skip, or a warning.",
    "flags": "Reasons to doubt the row's times.",
    "measured_at": "When the newest round ended, in UTC.",
    "checked": "Whether the output was compared with a reference.",
    "median_ms": "The time of one call in milliseconds: the median of the rounds' medians. It moves with the machine.",
    "ci_low_ms": "The lower end of the 95% interval of the median time. One round gives none.",
    "ci_high_ms": "The upper end of the 95% interval of the median time.",
    "steady_ms": "The time to rank by, in milliseconds: `relative` times the pacer's time over the whole run.",
    "relative": "The time over the pacer's at the same point. Under 1 is faster than the pacer.",
    "relative_low": "The lower end of the 95% interval of `relative`.",
    "relative_high": "The upper end of the 95% interval of `relative`.",
    "relative_to": "The pacer.",
    "pairs": "How many pairs of processes took turns for this row.",
    "curve_error_pct": "Half the interval of the pacer's time here against its other points, in percent.",
    "min_ms": "The shortest sample, in milliseconds.",
    "p90_ms": "Nine in ten samples took no longer than this, in milliseconds.",
    "p95_ms": "Nineteen in twenty samples took no longer than this, in milliseconds.",
    "rounds": "How many fresh processes measured it.",
    "samples": "How many timed readings they took in all.",
    "first_call_ms": "The first call of a fresh process, in milliseconds. It is not in the median.",
    "compile_ms": "Compiling ahead of the first call, in milliseconds.",
    "kernel_ms": "The time of one call inside the device's kernels, from a profiler, in milliseconds.",
    "queued_ms": "The time for each of many calls when only the last is waited for, in milliseconds.",
    "queued_gflops_per_s": "10⁹ floating-point operations a second, at `queued_ms`.",
    "timed_as": "What an accelerator's median is: a call's `latency`, `queued` calls, or a case's `own_timer`.",
    "cold_l2": "Whether the GPU's L2 cache was flushed before each call.",
    "trace": "The profiler's trace, as a path in the results folder.",
    "peak_memory_mb": "The most memory in use while sampling, in MB (10⁶ bytes): the process's, or an accelerator's.",
    "peak_host_mb": "The most main memory that the process held, with its libraries, in MB.",
    "peak_device_mb": "The most memory allocated on the accelerator, in MB.",
    "cores_used": "CPU time over wall time while sampling.",
    "cores_awaited": "Time spent waiting for a core over wall time while sampling.",
    "energy_j": "What the whole GPU board used for one call, in joules.",
    "energy_j_per_token": "The same for one token.",
    "flops": "Floating-point operations in one call, as the case counts them.",
    "bytes": "Bytes that one call must move, as the case counts them.",
    "tokens": "Tokens in one call.",
    "elements": "Values in the output.",
    "N": "Rows of the input.",
    "n_in": "Rows of the input.",
    "n_out": "Rows of the output.",
    "channels_in": "Values in a row of the input.",
    "channels_out": "Values in a row of the output.",
    "ms_per_token": "`median_ms` over `tokens`.",
    "gflops_per_s": "10⁹ floating-point operations a second, at the median time.",
    "*_per_s": "The count of that name in one call, over the median time in seconds.",
    "arithmetic_intensity": "`flops` over `bytes`.",
    "pct_of_peak_compute": "The speed in percent of the most FLOP/s that the device reached in calibration.",
    "pct_of_peak_bandwidth": "The least time in which `bytes` could be read, in percent of the median time.",
    "binding_limit": "The peak that the row comes nearest to: compute, or the bandwidth of a cache or of memory.",
}
# How a row was measured, and counts of work.
_DETAILS = (
    *("hardware", "host", "threads", "measured_at", "min_ms", "p90_ms", "p95_ms", "samples", "checked"),
    *("first_call_ms", "compile_ms", "cores_used", "cores_awaited", "peak_host_mb", "peak_device_mb"),
    *("flops", "bytes", "flops_per_s", "bytes_per_s", "tokens", "trace", "curve_error_pct", "relative_to"),
    "timed_as",
)


@dataclass(frozen=True)
class Guide:
    """How to read a table. In a column's name, `*` stands for any text. In a sentence, `backticks` mark code."""

    table: str
    about: str = ""  # a sentence on what a row is
    columns: Mapping[str, str] = field(default_factory=dict)  # the meaning of each of its own
    figures: Sequence[str] = TIMES  # the columns that stand next to a row's name
    details: Sequence[str] = ()  # the columns that are shown only on request
    naming: Sequence[str] = ()  # the columns that name a row, if not its suite's `naming` and `parameters`
    caveat: str = ""  # joins "How far to trust it"
    rounds_key: str = "rounds"  # the config key that gives its rows more rounds; empty if none does

    def meaning(self, column: str) -> str:
        """Empty if it has none. A name in full comes before a pattern, and a longer pattern before a shorter."""
        known = {**COLUMNS, **self.columns}
        patterns = (name for name in known if "*" in name and fnmatchcase(column, name))
        return known.get(column) or known.get(max(patterns, key=len, default=""), "")

    def is_detail(self, column: str) -> bool:
        return any(fnmatchcase(column, name) for name in (*_DETAILS, *self.details))


def literal(text: object) -> str:
    """The user's text, for a sentence in which backticks mark code. Two stand for one."""
    return str(text).replace("`", "``")


def rounds_keys(guides: Iterable[Guide]) -> str:
    """The settings that would give their tables more rounds, for a sentence of advice."""
    return " and ".join(f"`{key}`" for key in dict.fromkeys(guide.rounds_key for guide in guides) if key)
