import sys
from types import SimpleNamespace

import pytest

from steadybench import BenchmarkError, SkipCase
from steadybench.cli.main import main
from steadybench.files.hashing import FileMemo
from steadybench.measure import cgroups, environment, memory, nvml
from steadybench.measure.devices import Device, available_cores, bound_environment
from steadybench.measure.environment import machine
from steadybench.measure.lock import lock_path
from steadybench.measure.memory import require_memory
from steadybench.measure.remote import Worker
from steadybench.measure.suite import Subject
from steadybench.pipeline.config import parse_config
from steadybench.runner.crew import Bench
from steadybench.runner.keys import Keys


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
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetUUID=["GPU-a1", "GPU-b", "MIG-c3"].__getitem__,
        nvmlDeviceGetMaxMigDeviceCount=lambda gpu: only(gpu == 1, 3),
        nvmlDeviceGetMigDeviceHandleByIndex=lambda gpu, number: only(number == 1, 2),
        NVML_COMPUTEMODE_EXCLUSIVE_PROCESS=3,
        nvmlDeviceGetComputeMode=lambda gpu: 3 * gpu,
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


@pytest.mark.parametrize(
    ("start", "name"), [("GPU-a", "Card 0"), ("MIG-c", "Card 2"), ("GPU-", None), ("GPU-x", None)]
)
def test_the_start_of_a_uuid_names_a_gpu_if_only_one_has_it(two_gpus, monkeypatch, start, name):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", start)
    assert [gpu["name"] for gpu in nvml.list_gpus()] == [name] * bool(name)


def test_workers_take_no_turns_on_a_device_that_admits_one_process(two_gpus):
    said = [Bench(Device.named(name)).no_turns for name in ("cpu", "cuda:0", "cuda:1", "tpu:0")]
    assert [bool(reason) for reason in said] == [False, False, True, True]


def test_an_engine_without_jax_or_torch_learns_the_free_memory_from_the_driver(two_gpus, monkeypatch):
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


@pytest.mark.parametrize(
    ("given", "share"),
    [
        ({}, "0.95"),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, ".5"),
        ({"XLA_CLIENT_MEM_FRACTION": ".5"}, None),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, None),
    ],
)
def test_xla_may_use_nearly_all_of_a_gpu_unless_the_user_has_a_say(given, share):
    assert bound_environment(Device.named("cuda:0"), given).get("XLA_PYTHON_CLIENT_MEM_FRACTION") == share


def test_a_cpu_worker_loads_no_cuda_plug_in(tmp_path):
    for package in ("jax_plugins/xla_cuda13", "jax_cuda13_plugin"):
        (tmp_path / package).mkdir(parents=True)
        (tmp_path / package / "__init__.py").write_text("import os; os._exit(7)")
    (tmp_path / "asking.py").write_text("import jax\ndef platform(session): return jax.devices()[0].platform")
    subject = Subject("s", "s", "", (), environment={"PYTHONPATH": str(tmp_path)})
    with Worker(subject, Device(), 120) as worker:
        assert worker.call("asking:platform") == "cpu"


@pytest.mark.parametrize(("device", "changes"), [("cpu", False), ("cuda:0", True)])
def test_the_cuda_plug_in_is_in_a_gpus_keys_only(monkeypatch, device, changes):
    subject, bases = Subject("s", "s", "", (), libraries=("jax",)), []
    for version in ("0.10", "0.11"):
        monkeypatch.setattr(environment, "_version", {"jax-cuda13-plugin": version}.get)
        bases.append(Keys(FileMemo()).basis(subject, Device.named(device)))
    assert (bases[0] != bases[1]) == changes


UNLIMITED = str(2**63 - 4096)
CONTROL_GROUPS = {
    "version 1 under Slurm": (
        "4:cpu,cpuacct:/slurm/job/task\n3:memory:/slurm/job/task\n1:name=systemd:/x\n0::/x",
        {
            "cpu,cpuacct/slurm/job/task/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/slurm/job/task/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/slurm/job/cpu.cfs_quota_us": "350000",
            "cpu,cpuacct/slurm/job/cpu.cfs_period_us": "100000",
            "memory/slurm/job/task/memory.limit_in_bytes": UNLIMITED,
            "memory/slurm/job/task/memory.stat": "rss 1\ntotal_rss 1",
            "memory/slurm/job/memory.limit_in_bytes": "9000",
            "memory/slurm/job/memory.stat": "rss 0\ntotal_cache 5000\ntotal_rss 2000",
        },
    ),
    "version 1 in a container": (
        "4:cpuacct,cpu:/docker/abc\n3:memory:/docker/abc",
        {
            "cpu/cpu.cfs_quota_us": "150000",
            "cpu/cpu.cfs_period_us": "50000",
            "memory/memory.limit_in_bytes": "9000",
            "memory/memory.stat": "total_rss 2000",
        },
    ),
    "version 2": (
        "0::/job:7/task",
        {
            "job:7/task/cpu.max": "max 100000",
            "job:7/cpu.max": "300000 100000",
            "job:7/task/memory.max": "max",
            "job:7/memory.max": "9000",
            "job:7/memory.stat": "anon 2000\nfile 5000",
        },
    ),
}


@pytest.mark.parametrize("kind", CONTROL_GROUPS)
def test_a_control_group_limits_cores_and_memory(tmp_path, monkeypatch, kind):
    membership, files = CONTROL_GROUPS[kind]
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert (available_cores(), memory.host_memory()) == (3, (9000, 7000))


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
