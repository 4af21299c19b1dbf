"""asv's `timeraw_`: it returns code, of which a new interpreter times one run."""

import subprocess
import sys
import textwrap
from time import perf_counter
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.case import BenchmarkCase, Sampling
from steadybench.measure.sampler import Refreshed

STRINGS_ARE_CODE = True
_RAW = "import sys, timeit; print('\\n', timeit.timeit(sys.argv[1], sys.argv[2], number=1))"


def raw_case(name: str, group: str, given: Any) -> BenchmarkCase:
    parts = [given, ""] if isinstance(given, str) else given
    if not isinstance(parts, list | tuple) or [isinstance(each, str) for each in parts] != [True, True]:
        raise BenchmarkError(f"{name} must return its code as text, or that and the code of its set-up.")
    command = [sys.executable, "-B", "-c", _RAW, *map(textwrap.dedent, parts)]

    def once() -> float:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise BenchmarkError(f"its code failed: {''.join(done.stderr.strip().splitlines()[-1:])}")
        return float(done.stdout.split()[-1])

    def timer(calls: int) -> float:
        start = perf_counter()
        return Refreshed(sum(once() for _ in range(calls)), perf_counter() - start)

    def nothing(_: Any) -> None: ...

    details = {"first_call_ms": once() * 1e3, "note": "each run is in a new interpreter"}
    return BenchmarkCase(
        name,
        group,
        ({},),
        nothing,
        nothing,
        nothing,
        details=lambda *_: dict(details),
        timer=lambda _: timer,
        sampling=Sampling(calls_per_sample=1),
        peak_bytes=lambda: None,  # the worker's would say nothing of it
    )
