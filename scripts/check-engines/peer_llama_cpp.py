"""llama.cpp's own tool, llama-bench, which must be on the PATH. Build it from the same sources as the library."""

import json
import shutil
import subprocess
from pathlib import Path
from statistics import median

from steadybench.models.engines.llama_cpp.installation import FILE

STEPS = 16  # it times several together; these end at the context


def own_tool_ms(model: Path, suite: str, context: int, threads: int) -> float:
    if not shutil.which("llama-bench"):
        raise SystemExit("llama-bench is not on the PATH.")
    steps = min(STEPS, context)
    sizes = {
        "prefill": ["-p", context, "-n", 0],
        "decode": ["-p", 0, "-n", steps, "-d", context - steps],
    }[suite]
    command = ["llama-bench", "-m", model / FILE, "-t", threads, "-ngl", 0, "-r", 7, "-o", "json", *sizes]
    (result,) = json.loads(subprocess.check_output(list(map(str, command))))
    return median(result["samples_ns"]) / 1e6 / (steps if suite == "decode" else 1)
