import subprocess
import sys
from pathlib import Path

import pytest
from made_runs import FIXTURES, MadeRun

# A small model is loaded first, so that the libraries' own memory is in the baseline.
MEASURE = """
import pathlib, sys
from steadybench import load_checkpoint
from steadybench.measure.memory import release_freed_memory

def status(name):
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split(name + ":")[1].split()[0])

small, engine, path, *dtypes = sys.argv[1:]
for dtype in dtypes:
    load_checkpoint(small, engine=engine, dtype=dtype)
    release_freed_memory()
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    checkpoint = load_checkpoint(path, engine=engine, dtype=dtype)
    print(status("VmHWM") - before, sum(array.nbytes for array in checkpoint.weights))
    del checkpoint
"""
pytestmark = pytest.mark.skipif(
    not Path("/proc/self/clear_refs").exists(), reason="needs Linux's peak-memory counter"
)


def peaks_and_sizes(engine, path, *dtypes):
    command = [sys.executable, "-c", MEASURE, FIXTURES / "v010_mha", engine, path, *dtypes]
    return [
        tuple(map(int, line.split())) for line in subprocess.check_output(command, text=True).splitlines()
    ]


def test_loading_needs_little_more_than_the_weights_even_if_one_matrix_is_most_of_them(engine, tmp_path):
    run = MadeRun(dim=256, head_size=64, vocab_size=50_001, num_blocks=1, weight_tying=False).save(tmp_path)
    assert all(0.9 < peak / size < 1.5 for peak, size in peaks_and_sizes(engine, run, "float32", "bfloat16"))


def test_quantising_needs_no_more_than_the_result_and_the_largest_tensor(engine, tmp_path):
    run = MadeRun(dim=512, head_size=128, vocab_size=20_001, num_blocks=10, weight_tying=False).save(tmp_path)
    assert all(
        size < peak < size + 20_001 * 512 * 4 for peak, size in peaks_and_sizes(engine, run, "int8", "int4")
    )
