"""Whether jobs go to a scheduler, whether it answers, and how to examine one of its nodes."""

import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from steadybench.doctor.findings import FAILED, OK, UNCHECKED, WARNING, Finding
from steadybench.errors import BenchmarkError
from steadybench.files.bundle import bundle
from steadybench.files.text import read_settings
from steadybench.measure.devices import Device
from steadybench.measure.lock import allocation
from steadybench.pipeline.scheduler import check_scheduler, submit_command_in

_SUBMIT_COMMANDS = ("sbatch", "qsub", "bsub")
_SRUN_OPTIONS = {
    "slurm_partition": "--partition",
    "slurm_account": "--account",
    "qos": "--qos",
    "constraint": "--constraint",
    "gres": "--gres",
}


@dataclass(frozen=True)
class Cluster:
    executor: str | None = None  # of a profile that sends jobs away
    submit: str | None = None  # the command that submits a job, if that is known

    def places(self, device: Device, is_here: bool) -> bool:
        """Whether the device's jobs would run on another machine."""
        meant_for_nodes = self.executor or (self.submit and (device.resources or not is_here))
        return bool(meant_for_nodes) and not allocation()


def _profile_file(given: str) -> Path:
    own = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "snakemake")
    for folder in (Path(), Path("profiles"), bundle() / "profiles", own, Path("/etc/xdg/snakemake")):
        place = folder / os.path.expanduser(given)
        for path in (*sorted(place.glob("config.v*+.yaml"), reverse=True), place / "config.yaml", place):
            if os.path.isfile(path):
                return path
    raise BenchmarkError(
        f"no profile {given!r:.80}. Give slurm, cluster-generic, or a folder with a config.yaml."
    )


def find_cluster(profile: str | None) -> Cluster:
    settings = read_settings(_profile_file(profile)) if profile else {}
    executor = str(settings.get("executor") or "local")
    if executor == "local":
        return Cluster(submit=next(filter(shutil.which, _SUBMIT_COMMANDS), None))
    line = "sbatch" if executor == "slurm" else str(settings.get("cluster-generic-submit-cmd", ""))
    return Cluster(executor, submit_command_in(line))


def check_cluster(cluster: Cluster, devices: Sequence[Device], timeout_s: float) -> list[Finding]:
    """One that merely is on the PATH may have no part in the run."""
    has_requests = any(device.resources for device in devices)
    if allocation() and not cluster.executor:
        return [Finding("scheduler", OK, f"this is inside the job {allocation()}")]
    if cluster.submit is None and cluster.executor:
        found = (
            f"the profile, with the executor {cluster.executor}, runs no sbatch, qsub or bsub on this machine"
        )
        return [Finding("scheduler", UNCHECKED, found, "Submit a small job to see that it works.")]
    if cluster.submit is None:
        found = "devices have `resources`, but no scheduler is on the PATH, so a run here ignores them"
        return [Finding("scheduler", WARNING, found, "Run on the cluster's submit host.")] * has_requests
    try:
        return [Finding("scheduler", OK, f"{check_scheduler(cluster.submit, timeout_s)} answers")]
    except BenchmarkError as error:
        found, _, fix = str(error).rpartition(". ")
        return [Finding("scheduler", FAILED if cluster.executor or has_requests else WARNING, found, fix)]


def on_a_node(cluster: Cluster, device: Device, arguments: Sequence[str]) -> Finding:
    """`arguments` are those that give doctor its config."""
    asked, doctor = device.resources, ["steadybench", "doctor", *arguments, "--device", device.name]
    options = [f"{option}={asked[name]}" for name, option in _SRUN_OPTIONS.items() if name in asked]
    if device.kind == "cuda" and "gres" not in asked:
        count = asked.get("gpu") or device.index + 1
        options.append(f"--gpus={asked['gpu_model']}:{count}" if "gpu_model" in asked else f"--gpus={count}")
    options += [f"--cpus-per-task={device.threads or 2}", "--mem=8G", "--time=5"]
    fix = f"In an interactive job on such a node, run `{shlex.join(doctor)}`."
    if cluster.submit == "sbatch":
        fix = f"Run `{shlex.join(['srun', *options, *doctor])}`."
    left = "cores, compiler and timer" if device.kind == "cpu" else "driver, products and timer"
    return Finding("node", UNCHECKED, f"its jobs run on a node, whose {left} cannot be seen from here", fix)
