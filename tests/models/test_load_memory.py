import subprocess
import sys
from pathlib import Path

import pytest
from made_runs import FIXTURES, MadeRun

# A small model is loaded first, so that the libraries' own memory is in the baseline.
MEASURE = """
import itertools, pathlib, sys
from steadybench import load_checkpoint
from steadybench.measure.memory import release_freed_memory

def status(name):
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split(name + ":")[1].split()[0])

small, engine, *paths = sys.argv[1:]
load_checkpoint(small, engine=engine)
for path, dtype in itertools.product(paths, ("float32", "bfloat16")):
    release_freed_memory()
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    checkpoint = load_checkpoint(path, engine=engine, dtype=dtype)
    print((status("VmHWM") - before) / sum(array.nbytes for array in checkpoint.weights))
    del checkpoint
"""


def peak_over_weights(engine, *paths):
    command = [sys.executable, "-c", MEASURE, FIXTURES / "v010_mha", engine, *paths]
    return [float(line) for line in subprocess.check_output(command, text=True).split()]


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's peak-memory counter")
def test_loading_needs_little_more_than_the_weights_even_if_one_matrix_is_most_of_them(engine, tmp_path):
    run = MadeRun(dim=256, head_size=64, vocab_size=50_001, num_blocks=1, weight_tying=False).save(tmp_path)
    assert all(0.9 < ratio < 1.5 for ratio in peak_over_weights(engine, run))
