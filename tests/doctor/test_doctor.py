"""`steadybench doctor`, on a PATH that has a compiler but no scheduler or nvidia-smi unless a test adds one."""

import fcntl
import json
import os
import random
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from doctor_support import A100, H100, V100, command, gpus

from steadybench.cli.main import main
from steadybench.doctor import examine, loads
from steadybench.doctor.timing import MAX_TRIALS, is_settled, judge
from steadybench.measure import outputs, timers
from steadybench.measure.devices import Device
from steadybench.toolchain import builds

CLUSTER = "devices=[{name: a100, kind: cuda, threads: 8, resources: {partition: gpu, gpu_model: a100}}]"
SLURM_UP = "echo 'Slurmctld(primary) at head is UP'"


@pytest.fixture(autouse=True)
def own_machine(monkeypatch, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    for name in ("cc", "c++", "as", "ld", "sleep"):
        if found := shutil.which(name):
            (tools / name).symlink_to(found)
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("STEADYBENCH_LOCK", str(tools / "lock"))
    for name in ("SNAKEMAKE_PROFILE", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(builds, "remembered", lambda: None)


@pytest.fixture
def doctor(capsys):
    def run(*arguments, status):
        code = main(["doctor", "--json", *arguments])
        said = json.loads(capsys.readouterr().out)
        assert (code, said["ok"]) == (status, status == 0), said
        return {each["check"]: f"{each['status']}: {each['found']} {each['fix']}" for each in said["checks"]}

    return run


@pytest.fixture
def visited(monkeypatch):
    """Starts no worker, and lists the steps that workers would have taken."""
    steps = []

    def make_visits(lanes, *_):
        steps.extend((visit.label, step.check) for lane in lanes for visit in lane for step in visit.steps)
        return []

    monkeypatch.setattr(examine, "make_visits", make_visits)
    return steps


def with_builds(monkeypatch, torch, jax):
    monkeypatch.setattr(builds, "torch_cuda", lambda: torch)
    monkeypatch.setattr(builds, "jax_cudas", lambda: dict.fromkeys(jax, builds.version_of("jaxlib")))


def test_a_healthy_machine_passes_and_is_left_as_it_was(doctor, monkeypatch):
    if not shutil.which("c++"):
        pytest.skip("needs a compiler")
    (temporary := Path("tmp").absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("STEADYBENCH_CACHE", "cache")
    found = doctor("--timeout", "400", "--config", "engines=auto", status=0)
    wanted = {"compiler", "lock", "builds", "engine native", "timer"}
    assert wanted | {f"{what} in {name}" for what in ("product", "timer") for name in ("jax", "torch")} < set(
        found
    )
    assert all(said.startswith("ok") for said in found.values())
    assert list(Path().rglob("*")) == [Path("tmp")]


def test_a_crash_a_hang_a_false_clock_and_no_compiler_are_all_found(doctor, monkeypatch):
    (site := Path("site").absolute()).mkdir()
    (site / "torch.py").write_text("import os; os.abort()")
    (site / "jax.py").write_text("import time; time.sleep(600)")
    (site / "sitecustomize.py").write_text(
        "import time; true = time.perf_counter_ns; time.perf_counter_ns = lambda: true() // 2"
    )
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("CC", "no-such-compiler")
    found = doctor("--timeout", "10", status=1)
    assert found["compiler"].startswith("failed: no working C compiler") and "g++" in found["compiler"]
    assert found["timer"].startswith("failed: reads")
    assert found["product in torch"].startswith("failed: the worker died of SIGABRT")
    assert found["product in jax"].startswith("failed: no answer in")
    assert found["timer in jax"].startswith("unchecked")


@pytest.mark.parametrize("queued", [False, True])
def test_an_accelerators_timers_are_read_against_the_second_clock(monkeypatch, queued):
    """The device is a stand-in whose work happens when it is waited for, and the clocks are one counter."""
    clock = SimpleNamespace(now=0.0, due=0.0)

    class Result:
        shape, dtype = (), "float32"
        sharding = SimpleNamespace(device_set=[SimpleNamespace(platform="tpu")])

        def block_until_ready(self):
            clock.now, clock.due = clock.now + clock.due, 0.0

        def __float__(self):
            return self.block_until_ready() or 0.0

    def launch():
        clock.now, clock.due = clock.now + 0.001, clock.due + 1
        return Result()

    monkeypatch.setattr(loads, "_chain", lambda *_: launch)
    monkeypatch.setattr(loads, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: clock.now * 1e9)
    session = SimpleNamespace(device=Device.named("tpu"))
    is_right, (reading, _) = judge(loads.read_timer(session, "jax", queued))
    assert is_right and round(reading) == (loads.QUEUED_CALLS if queued else 1)
    monkeypatch.setattr(outputs, "wait", lambda _: None)
    assert not judge(loads.read_timer(session, "jax", queued))[0]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("scale", "is_right"), [(1, True), (0.001, False), (0.7, False), (1.5, False)])
def test_a_neighbour_does_not_change_the_verdict_on_a_timer(seed, scale, is_right):
    chance, trials = random.Random(seed), []
    while len(trials) < MAX_TRIALS and not is_settled(trials):
        load_s, wait_s = chance.uniform(0.02, 0.5), chance.choice([0, 0, chance.uniform(0, 0.05)])
        trials.append((scale * load_s, load_s + wait_s))
    assert judge(trials)[0] == is_right


@pytest.mark.parametrize(
    ("driver", "card", "torch", "jax", "check", "said"),
    [
        (
            "580.1",
            H100,
            None,
            [],
            "builds",
            "JAX and torch are installed without CUDA Run `scripts/setup cuda`",
        ),
        ("580.1", H100, None, [13], "builds", "torch is installed without CUDA"),
        ("580.1", H100, "13.0", [12], "builds", "torch is built for CUDA 13, but JAX for CUDA 12"),
        ("535.1", A100, "13.0", [13], "driver", "has 535.1 Run `scripts/setup cuda12`"),
        ("580.1", V100, "13.0", [13], "driver", "(compute capability 7.0) Run `scripts/setup cuda12`"),
        ("470.1", A100, "12.6", [12], "driver", "needs driver 525 or newer"),
        ("580.1", None, "13.0", [13], "driver", "no such NVIDIA GPU"),
    ],
)
def test_a_gpu_that_cannot_run_is_given_its_mend(
    doctor, visited, monkeypatch, driver, card, torch, jax, check, said
):
    gpus(monkeypatch, driver, *[card] * bool(card))
    with_builds(monkeypatch, torch, jax)
    found = doctor("--device", "cuda:0", status=1)[check]
    assert found.startswith("failed") and said in found


def test_a_sound_gpu_is_tried_in_both_frameworks_and_an_idle_one_is_a_warning(doctor, visited, monkeypatch):
    gpus(monkeypatch, "580.1", H100, H100)
    with_builds(monkeypatch, "13.0", [13])
    found = doctor("--config", "devices=cuda:0", status=0)
    assert found["gpu"].startswith("warning: a run leaves the GPU cuda:1")
    assert {("cuda:0", "product in jax"), ("cuda:0", "timer in torch")} < set(visited)


def test_a_login_node_says_what_it_could_not_check_and_how_to(doctor, visited, monkeypatch):
    gpus(monkeypatch, "0")
    command(monkeypatch, "sbatch", ": > submitted")
    command(monkeypatch, "scontrol", SLURM_UP)
    with_builds(monkeypatch, "13.0", [13])
    found = doctor("--profile", "slurm", "--config", CLUSTER, status=0)
    assert found["scheduler"].startswith("ok: Slurm") and not Path("submitted").exists()
    assert "srun --partition=gpu --gpus=a100:1 --cpus-per-task=8" in found["node"]
    assert "--device a100`" in found["node"] and not any(device for device, _ in visited)
    with_builds(monkeypatch, None, [13])
    assert doctor("--config", CLUSTER, status=1)["builds"].startswith("failed")


def test_a_scheduler_that_is_down_fails_only_a_run_that_needs_it(doctor, visited, monkeypatch):
    assert "`sbatch` is not on the PATH" in doctor("--profile", "cluster-generic", status=1)["scheduler"]
    gpus(monkeypatch, "0")
    command(monkeypatch, "sbatch", "exit 1")
    command(monkeypatch, "scontrol", "echo 'Slurmctld(primary) at head is DOWN'")
    assert doctor(status=0)["scheduler"].startswith("warning")
    assert "is DOWN" in doctor("--workflow-profile", "slurm", status=1)["scheduler"]


def test_a_job_that_holds_the_lock_is_not_disturbed(doctor, visited):
    with open(os.environ["STEADYBENCH_LOCK"], "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        found = doctor("--timeout", "5", status=0)
    assert found["lock"].startswith("warning") and found["product in jax"].startswith("unchecked")
    assert not any(device for device, _ in visited)


def test_bad_input_is_a_finding_and_the_rest_is_still_checked(doctor, visited, monkeypatch):
    Path("bad.yaml").write_text("round: 3")
    Path("results").write_text("")
    monkeypatch.setenv("STEADYBENCH_LOCK", "no/such/folder")
    found = doctor("--configfile", "bad.yaml", "--profile", "slurn", status=1)
    assert "bad.yaml: unknown key `round`" in found["config"] and "STEADYBENCH_LOCK" in found["lock"]
    assert all(found[check].startswith("failed") for check in ("config", "lock", "folder", "profile"))
    assert ("cpu", "product in torch") in visited
    assert "declares 4096 threads" in doctor("--config", "devices={threads: 4096}", status=1)["cores"]
    assert main(["doctor", "--device", "npu"]) == main(["doctor", "--timeout", "nan"]) == 2


def test_the_table_shows_the_mend_and_keeps_a_name_as_text(visited, capsys, monkeypatch):
    with_builds(monkeypatch, None, [])
    Path("a\x1b.yaml").write_text("devices: cuda:0")
    assert main(["doctor", "--configfile", "a\x1b.yaml"]) == 1
    said = capsys.readouterr().out
    assert "a\\x1b.yaml" in said and "Device cuda:0" in said and "Run `scripts/setup cuda`." in said
