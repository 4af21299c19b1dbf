import sys
from types import SimpleNamespace

import pytest

from steadybench import BenchmarkError, SkipCase
from steadybench.cli.main import main
from steadybench.measure import memory, nvml
from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.environment import machine
from steadybench.measure.lock import lock_path
from steadybench.measure.memory import require_memory
from steadybench.pipeline.config import parse_config


class NVMLError(Exception):
    pass


@pytest.fixture
def two_gpus(monkeypatch):
    """A stand-in for NVML. The second GPU has another process on it, and no energy counter."""
    energy = iter([1000, 7000])

    def only(condition, value):
        if not condition:
            raise NVMLError("Invalid Argument")
        return value

    library = SimpleNamespace(
        NVMLError=NVMLError,
        NVML_CLOCK_SM=1,
        NVML_CLOCK_MEM=2,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetHandleByIndex=lambda index: only(index < 2, index),
        nvmlDeviceGetHandleByUUID=lambda name: only(name == "GPU-b", 1),
        nvmlDeviceGetName=lambda gpu: f"Card {gpu}",
        nvmlDeviceGetMemoryInfo=lambda gpu: SimpleNamespace(total=8e9),
        nvmlDeviceGetClockInfo=lambda gpu, clock: only(clock == 1, 1400),
        nvmlDeviceGetComputeRunningProcesses=lambda gpu: [SimpleNamespace(pid=1)] * gpu,
        nvmlDeviceGetTotalEnergyConsumption=lambda gpu: only(gpu == 0, next(energy, None)),
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_auto_and_the_command_find_every_gpu(two_gpus, capsys):
    assert [device.name for device in parse_config({"devices": "auto"})["devices"]] == [
        "cpu",
        "cuda:0",
        "cuda:1",
    ]
    assert main(["devices"]) == 0
    assert "cuda:1  Card 1, driver 580.1, 8,000 MB, 1400 MHz, in use by [1]" in capsys.readouterr().out


@pytest.mark.parametrize("visible", ["1", "GPU-b"])
def test_a_gpu_is_counted_among_those_that_the_scheduler_gave(two_gpus, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine(Device.named("cuda:0")).hardware.accelerator == "Card 1"
    with pytest.raises(BenchmarkError, match="gives this job 1 GPUs"):
        machine(Device.named("cuda:1"))


def test_an_engine_without_jax_or_torch_learns_the_free_memory_from_the_driver(two_gpus, monkeypatch):
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    sys.modules["pynvml"].nvmlDeviceGetMemoryInfo = lambda gpu: SimpleNamespace(total=8e9, free=1e9)
    with pytest.raises(SkipCase, match="needs about 2,000 MB"):
        require_memory(2e9, Device.named("cuda:0"))


def test_a_gpu_that_is_not_there_is_an_error(two_gpus):
    with pytest.raises(BenchmarkError, match="no such NVIDIA GPU"):
        machine(Device.named("cuda:2"))


def test_energy_is_shared_among_the_calls_or_absent(two_gpus, monkeypatch):
    ticks = iter([0, 0, 0.4, 0.8, 1.2])
    monkeypatch.setattr(nvml, "perf_counter", lambda: next(ticks))
    assert nvml.joules_per_call(lambda calls: 0.4, 10, 0) == pytest.approx(6 / 30)
    assert nvml.joules_per_call(lambda calls: 0.4, 10, 1) is None


def test_a_worker_sees_only_its_device():
    scheduler = {"CUDA_VISIBLE_DEVICES": "3,5", "OMP_NUM_THREADS": "64"}
    assert bound_environment(Device.named("cuda:1"), scheduler)["CUDA_VISIBLE_DEVICES"] == "5"
    expected = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "PJRT_NPROC": "1"}
    assert expected.items() < bound_environment(Device(threads=1), scheduler).items()


def test_fewer_cores_than_declared_is_an_error(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    with pytest.raises(BenchmarkError, match="declares 2 threads, but this job has 1 cores"):
        bound_environment(Device(threads=2), {})


def test_each_allocation_has_its_own_lock(monkeypatch):
    monkeypatch.delenv("STEADYBENCH_LOCK")
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    assert lock_path() == "/tmp/steadybench-17.lock"


@pytest.mark.parametrize(("needed", "retried"), [(5e9, True), (20e9, False)])
def test_a_point_that_will_not_fit_is_retried_only_if_it_ever_could(monkeypatch, needed, retried):
    monkeypatch.setattr(memory, "host_memory", lambda: (16e9, 4e9))
    memory.require_memory(1e9, Device())
    with pytest.raises(SkipCase, match="predicted not to fit") as skip:
        memory.require_memory(needed, Device())
    assert skip.value.transient == retried
