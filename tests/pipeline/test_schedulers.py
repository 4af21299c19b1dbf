"""What is said to a scheduler and made of its answers, with stubs for its commands."""

import errno
import fcntl
import os
import re
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.files.bundle import bundle
from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.lock import machine_lock
from steadybench.measure.memory import require_memory
from steadybench.measure.suite import Point, Subject
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.placement import job_resources, load_device, resource_names
from steadybench.pipeline.scheduler import check_scheduler, keep_slurm_conf, submit_command_in

SLURM, PBS, GRID_ENGINE, LSF = range(4)  # as in the generic profile
NO_CONTROLLER = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"


@pytest.fixture
def stub(tmp_path, monkeypatch):
    """Puts a command on the PATH. Each notes its arguments in `NAME.called`."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def make(name, said="", status=0, then=""):
        stream = ">&2" if status else ""
        lines = [f'echo "$@" > {tmp_path}/{name}.called', then, f"printf %s '{said}' {stream}"]
        (folder / name).write_text("\n".join(["#!/bin/sh", *lines, f"exit {status}\n"]))
        (folder / name).chmod(0o755)

    make.folder = folder
    return make


def command_of(scheduler, kind):
    """From the generic profile, with that scheduler's lines taken out of their comment."""
    text = (bundle() / "profiles/cluster-generic/config.yaml").read_text()
    parts = [part for part in text.split("\n\n") if "submit-cmd" in part]
    settings = yaml.safe_load(re.sub(r"(?m)^# (?=cluster-generic|  )", "", parts[scheduler]))
    return settings[f"cluster-generic-{kind}-cmd"]


def in_shell(line):
    return subprocess.run(line, shell=True, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("scheduler", "said", "status", "expected"),
    [
        (SLURM, "17 main job me R 0:02 1 node", 0, "running"),
        (SLURM, "", 0, "success"),
        (SLURM, "slurm_load_jobs error: Invalid job id specified", 1, "success"),
        (SLURM, NO_CONTROLLER, 1, "running"),
        (PBS, "17.server job me 00:00:02 R workq", 0, "running"),
        (PBS, "qstat: Unknown Job Id 17.server", 153, "success"),
        (PBS, "qstat: 17.server Job has finished, use -x or -H", 35, "success"),
        (PBS, "qstat: cannot connect to server", 255, "running"),
        (GRID_ENGINE, "job_number: 17", 0, "running"),
        (GRID_ENGINE, "Following jobs do not exist: \n17", 1, "success"),
        (GRID_ENGINE, "error: unable to contact qmaster", 1, "running"),
        *((LSF, state, 0, "running") for state in ("PEND", "RUN", "SSUSP", "WAIT", "UNKWN")),
        *((LSF, state, 0, "success") for state in ("DONE", "EXIT", "Job <17> is not found")),
        (LSF, "Job <17> is not found", 255, "success"),
        (LSF, "LSF is down. Please wait ...", 255, "running"),
    ],
)
def test_a_job_is_over_only_if_the_scheduler_says_so(stub, scheduler, said, status, expected):
    stub(("squeue", "qstat", "qstat", "bjobs")[scheduler], said, status)
    done = in_shell(f"{command_of(scheduler, 'status')} '17'")
    assert (done.returncode, done.stdout) == (0, f"{expected}\n")
    assert done.stderr.strip() == (said if status and expected == "running" else "")


@pytest.mark.parametrize(
    ("scheduler", "said", "words"),
    [
        (SLURM, "17", ["--cpus-per-task 4", "--mem 8000", "--time 30", "--gres gpu:1"]),
        (PBS, "17", ["walltime=30:00", "select=1:ncpus=4:mem=8000mb:ngpus=1"]),
        (GRID_ENGINE, "17", ["-pe smp 4", "h_rt=1800,mem_free=2000M", "-l gpu=1"]),
        (LSF, "Project 5 is used.\nJob <17> is submitted to queue <gpu2>.", ["-n 4 -W 30", "-gpu num=1"]),
    ],
)
def test_a_submission_gives_the_jobs_number_or_fails(stub, tmp_path, scheduler, said, words):
    asked = SimpleNamespace(cpus_per_task=4, mem_mb=8000, runtime=30, gpu=1, submit_args="-A lab")
    line = f"{command_of(scheduler, 'submit').format(resources=asked)} job.sh"
    stub(name := submit_command_in(line), said)
    assert in_shell(line).stdout.strip() == "17"
    called = (tmp_path / f"{name}.called").read_text()
    assert [each for each in [*words, "-A lab job.sh"] if each not in called] == []
    stub(name, "Bad queue. Job not submitted.", 255)
    assert in_shell(line).returncode


def test_the_check_of_the_scheduler_says_why_it_fails(stub, monkeypatch):
    monkeypatch.setenv("PATH", str(stub.folder))
    assert check_scheduler() is None
    with pytest.raises(BenchmarkError, match="`sbatch` is not on the PATH"):
        check_scheduler("sbatch")
    stub("bsub")
    stub("bqueues", "normal")
    assert check_scheduler() == "LSF"
    stub("sbatch")
    stub("scontrol", "Slurmctld(primary) at a is DOWN\nSlurmctld(backup) at b is UP")
    assert check_scheduler() == "Slurm"
    stub("scontrol", "Slurmctld(primary) at a is DOWN")
    with pytest.raises(BenchmarkError, match=r"Slurm cannot be reached.*at a is DOWN.*SLURM_CONF"):
        check_scheduler()
    stub("scontrol", then="exec /bin/sleep 60")
    with pytest.raises(BenchmarkError, match="gave no answer"):
        check_scheduler(timeout_s=0.1)
    assert submit_command_in("ssh head sbatch") is submit_command_in("./my-submit.sh") is None


def test_a_run_ends_before_it_submits_to_a_scheduler_that_is_down(stub, other_project, tmp_path):
    for name in ("sbatch", "scontrol"):
        stub(name, NO_CONTROLLER, 1)
    other_project.environment = dict(os.environ)
    other_project.cases("a")
    output = other_project.run("--workflow-profile", "slurm", code=2)
    assert "nothing was submitted: Slurm cannot be reached" in output and NO_CONTROLLER in output
    assert not (tmp_path / "sbatch.called").exists()


def test_jobs_that_share_an_allocation_leave_room_for_one_hang(stub, other_project, tmp_path):
    for name in ("scontrol", "squeue", "scancel"):
        stub(name, "is UP")
    stub("sbatch", status=1, then=f'echo "$@" >> {tmp_path}/submitted')
    for name in "abc":
        other_project.cases(name, file=f"{name}.py")
    other_project.config |= {"rounds": 1, "timeout_s": 3000}
    other_project.environment["PATH"] = os.environ["PATH"]
    other_project.run("--workflow-profile", "cluster-generic", "results/cases.csv", code=1)
    first, second, *_ = map(int, re.findall(r"--time (\d+)", (tmp_path / "submitted").read_text()))
    assert 50 + 3 <= first < 2 * 50 <= second


def test_srun_gets_back_the_configuration_that_snakemake_drops(stub, monkeypatch):
    stub("srun", then='echo "$SLURM_CONF|$PATH|$2"')
    monkeypatch.setattr(os, "environ", {"PATH": (path := os.environ["PATH"]), "SLURM_CONF": "/my site/conf"})
    keep_slurm_conf()
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    said = subprocess.check_output("srun -n1 'a b'", shell=True, env=kept, text=True)
    assert said == f"/my site/conf|{path}|a b\n"


def test_loads_are_paid_for_like_the_gpus_jobs_unless_told_otherwise():
    paying = {"slurm_account": "lab", "qos": "high", "submit_args": "-A lab"}
    resources = {**paying, "partition": "gpu", "gpu_model": "a100"}
    devices = parse_config({"devices": {"name": "cuda:0", "resources": resources}})["devices"]
    assert load_device(devices).resources == paying
    resources["load"] = {"qos": "normal", "partition": "cpu", "constraint": "big"}
    devices = parse_config({"devices": {"name": "cuda:0", "resources": resources}})["devices"]
    subject = Subject("s", "s", "", (Point("p"),))
    load, timed = (job_resources(subject, device, 60) for device in (load_device(devices), *devices))
    assert (load["qos"], load["slurm_partition"], load["slurm_account"]) == ("normal", "cpu", "lab")
    assert (timed["qos"], timed["slurm_partition"], "gpu" in load) == ("high", "gpu", False)
    assert {*load, *timed} <= set(resource_names(devices)) - {"load"}
    with pytest.raises(BenchmarkError, match=r"load\.qso"):
        parse_config({"devices": {"resources": {"load": {"qso": "x"}}}})


def test_the_lock_works_by_the_rules_of_nfs_and_names_a_file_system_without_locks(tmp_path, monkeypatch):
    taken = []

    def as_on_nfs(descriptor, kind):
        if kind & fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        taken.append(kind)

    def without_locks(descriptor, kind):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setenv("STEADYBENCH_LOCK", str(path := tmp_path / "lock"))
    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    for _ in ("made", "found"):
        with machine_lock(timed=True):
            pass
    assert len(taken) == 2 and path.stat().st_mode & 0o666 == 0o666
    monkeypatch.setattr(fcntl, "flock", without_locks)
    with pytest.raises(BenchmarkError, match=r"No locks available.*STEADYBENCH_LOCK"), machine_lock(True):
        pass


def test_who_pays_and_where_loads_run_are_not_in_the_key():
    resources = {"partition": "gpu", "qos": "high", "load": {"partition": "cpu"}}
    plain, paid = (
        parse_config({"devices": {"name": "cuda:0", "resources": each}})["devices"][0].identity()
        for each in ({"partition": "gpu"}, resources)
    )
    assert plain == paid


@pytest.mark.parametrize(
    ("granted", "second"), [("2 3", "3"), ("gpu0 gpu5", "5"), ("GPU-1f-0 GPU-2e-7", "GPU-2e-7")]
)
def test_a_worker_gets_the_gpu_that_grid_engine_granted(granted, second):
    def bound(index, **variables):
        return bound_environment(Device.named(f"cuda:{index}"), variables)["CUDA_VISIBLE_DEVICES"]

    assert bound(1, SGE_HGR_gpu=granted) == second
    assert bound(0, SGE_HGR_gpu=granted, CUDA_VISIBLE_DEVICES="7") == "7"
    with pytest.raises(BenchmarkError, match="SGE_HGR_gpu gives this job 2 GPUs"):
        bound(2, SGE_HGR_gpu=granted)
    with pytest.raises(BenchmarkError, match="no GPU's number"):
        bound(0, SGE_HGR_gpu="left right")


def test_a_point_that_did_not_fit_its_allocation_is_tried_again(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    with pytest.raises(SkipCase) as skip:
        require_memory(1e18, Device())
    assert skip.value.transient
