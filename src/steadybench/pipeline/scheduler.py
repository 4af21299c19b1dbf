"""Whether a cluster's scheduler answers, and what its commands need in order to reach it."""

import getpass
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import bundle

TIMEOUT_S = 40.0  # a busy server may be slow. One that is down usually refuses at once


@dataclass(frozen=True)
class _Scheduler:
    name: str
    question: tuple[str, ...]  # cheap, and fails unless the server answers
    settings: str  # the variables that say where the server is
    sign: str = ""  # of a good answer, where the exit status does not tell


# By the command that submits a job.
_SCHEDULERS = {
    "sbatch": _Scheduler("Slurm", ("scontrol", "ping"), "SLURM_CONF", " UP"),
    "qsub": _Scheduler("PBS or Grid Engine", ("qstat", "-u", "{user}"), "PBS_SERVER or SGE_ROOT"),
    "bsub": _Scheduler("LSF", ("bqueues",), "LSF_ENVDIR"),
}


def check_scheduler(submit: str | None = None, timeout_s: float = TIMEOUT_S) -> str | None:
    """The name of the scheduler, once it has answered. Submits nothing.

    `submit` is sbatch, qsub or bsub; by default the first of these that is installed, and with none the result is
    None. Raises BenchmarkError, with the cause and the fix, if jobs could not be submitted.
    """
    submit = submit or next(filter(shutil.which, _SCHEDULERS), None)
    if submit is None:
        return None
    scheduler = _SCHEDULERS[submit]
    question = [getpass.getuser() if word == "{user}" else word for word in scheduler.question]
    for command in (submit, question[0]):
        if not shutil.which(command):
            raise BenchmarkError(
                f"`{command}` is not on the PATH. Run on the cluster's submit host, with {scheduler.name} loaded."
            )
    try:
        done = subprocess.run(
            question, capture_output=True, timeout=timeout_s, stdin=subprocess.DEVNULL, check=False
        )
    except subprocess.TimeoutExpired:
        cause = f"gave no answer in {timeout_s:g} s"
    except OSError as error:
        cause = f"cannot be started: {error.strerror}"
    else:
        if scheduler.sign.encode() in done.stdout and (scheduler.sign or not done.returncode):
            return scheduler.name
        said = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
        cause = f"says: {said[0]:.300}" if said else f"ends with status {done.returncode}"
    raise BenchmarkError(
        f"{scheduler.name} cannot be reached (`{question[0]}` {cause}). Check that this is the cluster's submit "
        f"host, that {scheduler.settings} is right if it is set, and that the scheduler is up."
    )


def submit_command_in(line: str) -> str | None:
    """Which scheduler's command a shell line runs on this host, if that is plain to see."""
    words = re.findall(r"[\w./-]+", line)
    return None if "ssh" in words else next((word for word in words if word in _SCHEDULERS), None)


def keep_slurm_conf() -> None:
    """Snakemake's job-step plug-in drops SLURM_CONF before it calls `srun`. Our `srun` puts it back."""
    if os.environ.get("SLURM_CONF"):
        path = os.environ.get("PATH", os.defpath)
        os.environ["STEADYBENCH_SLURM_CONF"], os.environ["STEADYBENCH_PATH"] = os.environ["SLURM_CONF"], path
        os.environ["PATH"] = f"{bundle() / 'workflow' / 'bin'}{os.pathsep}{path}"
