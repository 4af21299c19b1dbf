"""Time and memory on a GPU, with stand-ins for its driver, JAX and torch. See fake_cuda_driver.c for its clock."""

import ctypes
import gc
import shutil
import subprocess
import sys
import weakref
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from steadybench import BenchmarkCase, SkipCase
from steadybench.files.hashing import FileMemo
from steadybench.measure import device_memory, gpu_probes, turns, worker
from steadybench.measure.case import Sampling
from steadybench.measure.devices import Device
from steadybench.measure.drift import Drift
from steadybench.measure.harness import run_case
from steadybench.measure.memory import require_memory
from steadybench.measure.probes import probe
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.suite import Point, Subject
from steadybench.runner.command import measure_now
from steadybench.runner.keys import Keys

GPU, MB = Device.named("cuda:0"), 10**6


class Pool:
    """An allocator that counts as JAX's and torch's do."""

    def __init__(self):
        self.used = self.peak = self.count = 0
        self.limit = 76_000 * MB

    def take(self, owner, size):
        if self.used + size > self.limit:
            raise RuntimeError("RESOURCE_EXHAUSTED")
        self.used, self.count = self.used + size, self.count + 1
        self.peak = max(self.peak, self.used)
        weakref.finalize(owner, lambda: setattr(self, "used", self.used - size))


class Array:
    shape, dtype = (1,), "float32"

    def __init__(self, pool, size=0):
        pool.take(self, size)


class Tensor(Array):
    is_cuda, device = True, "cuda:0"


class JaxArray(Array):
    sharding = SimpleNamespace(device_set=[SimpleNamespace(platform="gpu")])

    def block_until_ready(self):
        return self


class CupyArray(Array):
    __cuda_array_interface__ = None


def counter(library, name):
    return ctypes.c_long.in_dll(library, name)


@pytest.fixture
def gpu(fake_driver, monkeypatch):
    """`install(name)` puts that framework on it, and returns a function that makes an array of a size."""
    pool, workspaces = Pool(), []
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        memory_stats=lambda _: {"allocation.all.allocated": pool.count},
        reset_peak_memory_stats=lambda _: setattr(pool, "peak", pool.used),
        max_memory_allocated=lambda _: pool.peak,
        memory_snapshot=lambda: [{"stream": 0}],
        empty_cache=lambda: None,
    )
    torch = SimpleNamespace(
        cuda=cuda,
        accelerator=SimpleNamespace(synchronize=lambda _: fake_driver.cuCtxSynchronize()),
        _C=SimpleNamespace(_cuda_clearCublasWorkspaces=workspaces.clear),
    )
    place = SimpleNamespace(
        memory_stats=lambda: {
            **{"num_allocs": pool.count, "bytes_in_use": pool.used, "peak_bytes_in_use": pool.peak},
            **{"bytes_limit": pool.limit, "pool_bytes": pool.peak},
        }
    )
    jax = SimpleNamespace(
        devices=lambda kind: [place],
        device_put=lambda array, _: JaxArray(pool, array.nbytes),
        tree=SimpleNamespace(leaves=lambda _: []),
    )
    bridge = SimpleNamespace(backends_are_initialized=lambda: True)
    modules = {"torch": {"torch": torch}, "jax": {"jax": jax, "jax._src.xla_bridge": bridge}, "cupy": {}}
    for name in ("torch", "jax", "jax._src.xla_bridge"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(device_memory, "gpu_memory", lambda index: (80_000 * MB, 79_000 * MB - pool.peak))

    def install(framework):
        for name, module in modules[framework].items():
            monkeypatch.setitem(sys.modules, name, module)
        return lambda size=0: {"torch": Tensor, "jax": JaxArray, "cupy": CupyArray}[framework](pool, size)

    def launch(ns=5000):
        fake_driver.queue_work(ctypes.c_long(ns))

    gc.freeze()  # each peak follows a collection, which is slow in a process that has run other tests
    yield SimpleNamespace(install=install, launch=launch, pool=pool, workspaces=workspaces, cuda=cuda)
    gc.unfreeze()


def case_of(run, setup=lambda _: None, **more):
    sampling = Sampling(warmup=1, repeats=3)
    return BenchmarkCase("c", "g", ({},), setup, lambda x: x, run, **{"sampling": sampling, **more})


def kernel(gpu, framework, ns=5000, **more):
    output = gpu.install(framework)()
    return case_of(lambda _: gpu.launch(ns) or output, metrics=lambda *_: {"flops": 10**6}, **more)


@pytest.mark.parametrize("framework", ["jax", "torch", "cupy"])
def test_every_framework_gets_the_same_latency_and_queued_time(gpu, fake_driver, framework):
    result = run_case(kernel(gpu, framework), {}, device=GPU)
    assert (result.median_ms, result.details["timed_as"]) == (pytest.approx(0.010), "latency")
    assert result.readings["queued_ms"] == pytest.approx(0.005, rel=0.002)
    assert result.units["flops_per_s"] == pytest.approx(100e9)
    assert result.readings["queued_gflops_per_s"] == pytest.approx(200, rel=0.002)
    assert counter(fake_driver, "pushed").value == 0


def test_queued_calls_cannot_outrun_the_host(gpu):
    result = run_case(kernel(gpu, "torch", ns=100), {}, device=GPU)
    assert result.readings["queued_ms"] == pytest.approx(0.002, rel=0.002)


@pytest.mark.parametrize("more", [{"ns": 30_000_000}, {"sampling": Sampling(repeats=2, calls_per_sample=1)}])
def test_a_long_or_rationed_call_is_not_queued(gpu, more):
    result = run_case(kernel(gpu, "torch", **more), {}, device=GPU)
    assert result.status == "ok" and "queued_ms" not in result.readings


def test_a_queue_that_does_not_fit_costs_only_its_own_time(gpu, fake_driver):
    output = gpu.install("jax")()

    def run(_):
        if counter(fake_driver, "idle_at_ns").value > counter(fake_driver, "now_ns").value:
            raise RuntimeError("RESOURCE_EXHAUSTED")
        return gpu.launch() or output

    result = run_case(case_of(run), {}, device=GPU)
    assert result.median_ms == pytest.approx(0.010) and "queued_ms" not in result.readings


def test_the_making_of_fresh_inputs_is_in_neither_the_time_nor_the_peak(gpu):
    new = gpu.install("torch")

    def setup(_):
        gpu.launch(900_000)  # and nobody waits for it
        return new(500 * MB) and None

    case = case_of(lambda _: gpu.launch() or new(MB), setup, fresh_inputs=True)
    result = run_case(case, {}, device=GPU)
    assert (result.median_ms, result.readings["peak_device_mb"]) == (pytest.approx(0.010), 1)
    assert "queued_ms" not in result.readings


@pytest.mark.parametrize("fresh_inputs", [None, True])
def test_a_cold_call_follows_a_flush_that_is_off_the_clock(gpu, fake_driver, fresh_inputs):
    result = run_case(kernel(gpu, "torch", fresh_inputs=fresh_inputs), {}, device=GPU, cold_l2=True)
    assert result.samples_ms == pytest.approx([0.014] * 3)
    assert counter(fake_driver, "flushed_bytes").value == 4 * (40 << 20)
    assert result.readings["peak_device_mb"] == 0 and "queued_ms" not in result.readings


def test_a_cpu_has_no_new_reading_and_no_flush(fake_driver):
    case = case_of(lambda _: fake_driver.queue_work(0))
    result = run_case(case, {}, cold_l2=True)
    assert result.samples_ms == pytest.approx([0.002] * 3)
    assert not result.details and "queued_ms" not in result.readings


@pytest.mark.parametrize(
    ("device", "flushed"), [(GPU, True), (Device(), False), (Device.named("tpu"), False)]
)
def test_a_cold_l2_is_in_the_key_where_it_is_cold(device, flushed):
    warm, keys = Subject("s", "s", "", ()), Keys(FileMemo())
    cold = warm.with_cold_l2(device)
    assert cold.columns == {"cold_l2": flushed}
    assert (keys.basis(warm, device) != keys.basis(cold, device)) == flushed


def holding(gpu, new, inputs_mb, temporary_mb):
    def run(_):
        gpu.launch(1_000_000)
        temporary = new(temporary_mb * MB)
        return temporary and new(MB)

    return case_of(run, lambda _: new(inputs_mb * MB), check=lambda *_: bool(new(700 * MB)))


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_peak_is_neither_the_checks_nor_an_earlier_points(gpu, framework):
    new = gpu.install(framework)
    gpu.workspaces += [new(33 * MB)] if framework == "torch" else []
    peaks = []
    for sizes in [(2000, 300), (10, 5), (40, 0)]:
        result = run_case(replace(holding(gpu, new, *sizes), fresh_inputs=False), {}, device=GPU)
        peaks.append(result.readings["peak_memory_mb"])
    assert peaks == [2301, 16, 41]


def test_a_workspace_that_a_cuda_graph_may_use_is_left(gpu):
    gpu.workspaces.append(gpu.install("torch")(33 * MB))
    gpu.cuda.memory_snapshot = lambda: [{"stream": 0}, {"stream": 94}]
    assert device_memory.peak_of(lambda: nullcontext(lambda: None), GPU, "torch") == 33 * MB


def test_an_allocator_without_a_snapshot_still_gives_a_row(gpu):
    """As under PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync."""
    gpu.cuda.memory_snapshot = Mock(side_effect=RuntimeError("a snapshot is not meaningful"))
    result = run_case(holding(gpu, gpu.install("torch"), 10, 5), {}, device=GPU)
    assert (result.status, result.readings["peak_device_mb"]) == ("ok", 16)


def test_a_jax_call_that_needs_most_of_the_card_gets_its_peak_and_leaves_the_pool_as_it_was(gpu):
    new = gpu.install("jax")
    for temporary_mb in (20_000, 40_000, 60_000):
        result = run_case(holding(gpu, new, 10, temporary_mb), {}, device=GPU)
        assert result.readings["peak_device_mb"] == temporary_mb + 11
        assert gpu.pool.peak < (temporary_mb + 50) * MB


def test_each_try_at_a_jax_peak_gets_inputs_that_no_call_has_had(gpu):
    new = gpu.install("jax")
    new(5000 * MB)

    def run(donated):
        gpu.launch(1_000_000)
        return donated.pop() and new(MB)

    result = run_case(case_of(run, lambda _: [new(10 * MB)], fresh_inputs=True), {}, device=GPU)
    assert result.status == "ok" and result.readings["peak_device_mb"] in (10, 11)


@pytest.mark.parametrize(("framework", "setting"), [("jax", "matmul_precision"), ("torch", "allow_tf32")])
def test_a_wrong_float32_output_on_a_gpu_tells_of_rounding(gpu, framework, setting):
    case = kernel(gpu, framework, check=lambda *_: False)
    on_gpu, on_cpu = (run_case(case, {}, device=device) for device in (GPU, "cpu"))
    assert on_gpu.status == on_cpu.status == "wrong"
    assert on_gpu.notes.startswith(on_cpu.notes) and setting in on_gpu.notes and setting not in on_cpu.notes


def test_a_peak_that_jax_cannot_tell_is_empty(gpu):
    new = gpu.install("jax")
    new(60_000 * MB)
    result = run_case(holding(gpu, new, 10, 5), {}, device=GPU)
    assert result.status == "ok" and not {"peak_memory_mb", "peak_device_mb"} & result.readings.keys()


def test_turns_give_the_same_figures_and_energy_only_if_asked(gpu, monkeypatch):
    monkeypatch.setattr(worker, "joules_per_call", lambda *_: 0.5)
    new = gpu.install("torch")
    case = case_of(lambda _: gpu.launch() or new(MB), check=lambda *_: bool(new(700 * MB)), watched=True)
    for energy in (True, False):
        session = worker.Session(Subject("s", "s", "", (), energy=energy), GPU, lambda _: case)
        turns.get_ready(session, vars(Point("c")), True)
        assert turns.warm(session)["peak_mb"] == 1
        assert turns.take_turn(session, 10)[0] == pytest.approx(10e-6)
        turns.check_late(session)
        readings = turns.as_round(session, None)["readings"]
        assert (readings["peak_device_mb"], readings["queued_ms"]) == (1, pytest.approx(0.005, rel=0.002))
        assert ("energy_j" in readings) == energy


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_what_others_left_on_the_gpu_does_not_make_a_numpy_case_a_gpu_row(gpu, framework):
    new = gpu.install(framework)
    left = new(33 * MB)
    refused = run_case(case_of(np.sort, lambda _: np.ones(3)), {}, device=GPU)
    assert (refused.status, refused.median_ms) == ("skipped", None) and "ran on the CPU" in refused.notes
    hidden = run_case(case_of(lambda _: gpu.launch() or bool(left and new(MB))), {}, device=GPU)
    assert (hidden.status, hidden.readings["peak_device_mb"]) == ("ok", 34)


def test_a_suite_that_names_its_framework_must_have_used_it_on_the_gpu(gpu):
    new = gpu.install("torch")
    case = case_of(lambda _: gpu.launch(), framework="torch")
    with pytest.raises(SkipCase, match="ran on the CPU"):
        ReadyPoint(case, {}, "hot_op", GPU)
    new(MB)
    assert ReadyPoint(case, {}, "hot_op", GPU).timer(1) == pytest.approx(10e-6)


def test_a_call_that_draws_on_the_gpu_may_differ_from_the_first(monkeypatch):
    state = [0]
    cuda = SimpleNamespace(is_initialized=lambda: True, get_rng_state=state.copy, set_rng_state=None)
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    drift = Drift([])
    assert not drift.has_drawn()
    state[0] += 1
    assert drift.has_drawn()


def test_an_untimed_point_needs_no_array_on_the_gpu(gpu):
    """Such as a score from llama.cpp."""
    session = worker.Session(Subject("s", "s", "", (), timed=False), GPU, lambda _: case_of(lambda _: {}))
    assert worker.measure(session, vars(Point("c")), True, None, None, None)["status"] == "ok"


def test_free_memory_is_asked_of_no_framework_that_has_not_started(gpu):
    gpu.install("jax")
    sys.modules["jax._src.xla_bridge"].backends_are_initialized = lambda: False
    sys.modules["jax"].devices = None
    require_memory(66_000 * MB, GPU)


def test_jax_cannot_count_on_memory_that_another_process_holds(gpu, monkeypatch):
    new = gpu.install("jax")
    held = new(1000 * MB)
    new(3000 * MB)
    monkeypatch.setattr(device_memory, "gpu_memory", lambda index: (80_000 * MB, 7000 * MB))
    with pytest.raises(SkipCase, match="has 8,500 MB to spare"):
        require_memory(held and 20_000 * MB, GPU)


def test_a_gpus_probes_need_no_framework_and_leave_nothing(gpu, fake_driver):
    speeds = probe(GPU, settle=True)
    assert speeds["bandwidth_gb_per_s"] == pytest.approx(2000, rel=0.02)
    assert speeds["compute_gflops_per_s"] == pytest.approx(107_374, rel=0.02)
    assert [counter(fake_driver, name).value for name in ("held", "pushed")] == [0, 0]
    assert not {"jax", "torch"} & sys.modules.keys()


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_probes_kernel_compiles(tmp_path, architecture):
    ptxas = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")
    if ptxas is None:
        pytest.skip("needs CUDA's ptxas")
    (tmp_path / "probe.ptx").write_text(gpu_probes.PTX)
    subprocess.run([ptxas, "-arch", architecture, "probe.ptx", "-o", "probe.cubin"], check=True)
    assert b"multiply_add" in (tmp_path / "probe.cubin").read_bytes()


NVML = """
class NVMLError(Exception): pass
def absent(*arguments): raise NVMLError
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(gpu): return "Stand-in"
def nvmlSystemGetDriverVersion(): return "580"
def __getattr__(name):
    if name.startswith("__"): raise AttributeError(name)
    return absent
"""
FAULTY = """
import ctypes, os
from steadybench import BenchmarkCase
from steadybench.measure.driver import Gpu

class Array:
    shape, dtype, __cuda_array_interface__ = (1,), "float32", None

def run(name):
    fault = ctypes.c_long.in_dll(library, "fault")
    fault.value = 700 if name == "faulty" else fault.value
    if fault.value or name == "buggy":
        raise RuntimeError("an illegal memory access" if fault.value else "a bug")
    return Array()

def build(subject, device):
    global library
    library = Gpu(0).driver.library
    details = lambda *_: {"pid": os.getpid()}
    return lambda point: BenchmarkCase(point.case, "g", ({},), lambda _: point.case, str, run, details=details)
"""


def test_the_point_after_a_fault_gets_a_new_worker(tmp_path, fake_libcuda, monkeypatch):
    (tmp_path / "pynvml.py").write_text(NVML)
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.setitem(sys.modules, "pynvml", nvml := type(sys)("pynvml"))
    exec(NVML, vars(nvml))
    points = tuple(map(Point, ["first", "buggy", "second", "faulty", "third"]))
    variables = {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(fake_libcuda.parent)}
    subject = Subject("s", "s", "faulty:build", points, environment=variables, warmup=1, repeats=2)
    suite = SimpleNamespace(name="s", columns=(), naming=())
    stored = list(measure_now(suite, subject, GPU, None))
    first, _, second, faulty, third = results = [point.result for _, point in stored]
    assert [result.status for result in results] == ["ok", "error", "ok", "crashed", "ok"]
    assert "an illegal memory access" in faulty.notes and "CUDA error 700" in faulty.notes
    assert first.details["pid"] == second.details["pid"] != third.details["pid"]
    assert stored[-1][0].probes
