"""Each suite and command, at small sizes. Their own checks say whether the outputs are right."""

import json
from pathlib import Path

import pytest

from steadybench import read_table

pytestmark = pytest.mark.gpu
KERNEL = """extern "C" __global__ void twice(const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = 2 * x[i];
}"""
ARRAY = (
    '{{name = "{}", usage = "{}", logical_type = "affine_array", declared_type = "float*", element_type = "float", '
    "shape = [65536], affine_map = [1], affine_offset = 0}}"
)
SIGNATURE = f"""arguments = [{ARRAY.format("x", "input")}, {ARRAY.format("y", "output")}]
return = {{name = "", usage = "output", logical_type = "void", declared_type = "void", element_type = "void"}}"""
PACKAGE = f"""#ifdef TOML
[functions.launch]
name = "launch"
launches = "twice"
runtime = "CUDA"
{SIGNATURE}
[device_functions.twice]
name = "twice"
provider = "twice.cu"
launch_parameters = [256, 1, 1, 256, 1, 1]
{SIGNATURE}
[dependencies]
link_target = ""
#endif // TOML
"""


def measured(rows, on_gpu, skips=False):
    """Those that were not skipped, of which there must be some, and none failed."""
    allowed = {"ok", "skipped"} if skips else {"ok"}
    assert [
        (row["case"], row["status"], row.get("note")) for row in rows if row["status"] not in allowed
    ] == []
    good = [row for row in rows if row["status"] == "ok"]
    assert good and all(row["checked"] and row["median_ms"] > 0 for row in good)
    assert {row.get("timed_as") for row in good} == {"latency" if on_gpu else None}
    return good


def test_cublas_xla_and_pallas_multiply(measure, on_gpu):
    section = {"shapes": [1024 if on_gpu else 64], "dtypes": ["float32", "bfloat16"]}
    rows = measure("matmul", matmul=section, energy=[])
    assert {row["implementation"] for row in rows} == {"jax", "pallas", "torch"}
    measured([row for row in rows if row["implementation"] != "pallas"], on_gpu)
    for row in measured(rows, on_gpu, skips=True):  # a card before Ampere skips Pallas
        assert row["kernel_ms"] > 0, row.get("note")
        assert not on_gpu or row["kernel_ms"] < 1.2 * row["queued_ms"] < 1.5 * row["median_ms"]


def test_two_engines_decode_in_turns(measure, tiny_model, on_gpu):
    pytest.importorskip("transformers")
    rows = measure("decode", **tiny_model, decode={"contexts": [32]}, pacing_budget_s=0.01)
    assert {row["engine"] for row in measured(rows, on_gpu)} == {"xla", "transformers"}
    for row in rows:
        assert row["peak_memory_mb"] >= row["weights_mb"]
        assert row.get("relative", 0) > 0 or "one process at a time" in row["note"]


def test_two_engines_train(measure, tiny_model, on_gpu):
    pytest.importorskip("transformers")
    rows = measure(
        "train", **tiny_model, train={"batch_sizes": [2], "lengths": [32]}, pacer="none", energy=[]
    )
    assert len(measured(rows, on_gpu)) == 2
    assert all(row["peak_memory_mb"] >= 0.7 * row["state_mb"] for row in rows)


@pytest.mark.parametrize("backend", ["builtin", "spconv"])
def test_sparse_ops(measure, backend, on_gpu):
    if backend == "spconv" and pytest.importorskip("spconv.cppconstants").CPU_ONLY_BUILD and on_gpu:
        pytest.skip("this is spconv's CPU build")
    section = {"backends": [backend], "sizes": [2000], "channels": [16], "layouts": ["plane"], "rounds": 1}
    section |= {} if on_gpu else {"groups": ["tuned"]}
    rows = measured(measure("sparse", sparse=section), on_gpu, skips=True)
    assert "subm3_default" in {row["case"] for row in rows} and not any("energy_j" in row for row in rows)


def test_a_hat_kernel_is_compiled_checked_and_timed(measure, on_gpu):
    for name, text in {
        "twice.cu": KERNEL,
        "twice.hat": PACKAGE,
        "plain.py": "def f(x, y): return 2 * x",
    }.items():
        Path(name).write_text(text)
    (row,) = measure(
        "hat", hat={"packages": ["twice.hat"], "references": {"launch": "plain.py:f"}}, energy=[]
    )
    if on_gpu:
        assert measured([row], on_gpu)[0]["queued_ms"] < row["median_ms"] < 1
    else:
        assert row["status"] == "skipped" and "needs a GPU" in row["note"]


def test_compare_tells_two_loads_apart(command, cases_file, device):
    file = cases_file("torch", "tiny", "spin")
    flags = ("--device", device.name, "--budget", 20, "--ignore-outputs", "--cold-l2", "--json", "-")
    (row,) = json.loads(command("compare", f"{file}:spin", f"{file}:tiny", *flags))
    assert row["verdict"] == "faster", row


def test_the_workflow_calibrates_measures_and_reports(command, device, on_gpu):
    section = {"shapes": [2048 if on_gpu else 64], "implementations": ["torch"], "dtypes": ["float32"]}
    config = {"suites": ["matmul"], "devices": [device.name], "rounds": 1, "matmul": section, "strict": True}
    Path("config.yaml").write_text(json.dumps(config | {"energy": []}))
    command("run", "--configfile", "config.yaml")
    (row,), peaks = read_table("results/matmul.csv").to_dict("records"), read_table("results/calibration.csv")
    assert set(peaks["status"]) <= {"ok", "skipped"} and Path("results/report.html").is_file()
    assert row["pct_of_peak_compute"] > 0
    if on_gpu:
        assert 20 < row["pct_of_peak_compute"] < 110
        assert set(peaks["timed_as"].dropna()) == {"queued"}


def test_the_doctor_finds_nothing_wrong(command, device):
    assert device.name in command("doctor", "--device", device.name)
