"""Installs builds of JAX and torch that agree. `scripts/setup` runs `main` in an empty environment."""

import argparse
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from steadybench.errors import BenchmarkError, warn
from steadybench.files.bundle import setup_command
from steadybench.toolchain import builds
from steadybench.toolchain.builds import CPU, CUDAS, TPU, Choice, Cuda, version_of
from steadybench.toolchain.cards import Survey, survey

TORCH_INDEX = "https://download.pytorch.org/whl"
_TORCH_PIN = re.compile(r"^torch==([\w.]+).*$", re.MULTILINE)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Pip:
    log: Path | None = None  # None: the terminal

    def run(self, *arguments: str, shows_errors: bool = False) -> bool:
        command = [sys.executable, "-m", "pip", *arguments, "--disable-pip-version-check"]
        if self.log is None:
            code = subprocess.run([*command, "--quiet"]).returncode
        else:
            with self.log.open("ab") as file:
                code = subprocess.run(command, stdout=file, stderr=None if shows_errors else file).returncode
        importlib.invalidate_caches()
        return code == 0

    def install(self, *arguments: str, shows_errors: bool = False) -> bool:
        return self.run("install", "--progress-bar", "off", *arguments, shows_errors=shows_errors)

    @property
    def reason(self) -> str:
        return f"pip's reason is in {self.log}" if self.log else "pip's reason is above"


def _from_torch_index(tag: str, requirement: str) -> list[str]:
    return ["--retries", "1", "--index-url", f"{TORCH_INDEX}/{tag}", requirement]


def _get_cpu_torch(pip: Pip, version: str | None) -> None:
    """On Linux, plain `torch` brings gigabytes of CUDA libraries. Failing to find the CPU build only costs space."""
    if sys.platform != "linux" or version_of("torch") or version is None:
        return
    torch = f"torch=={version}+cpu"
    if not (pip.install(torch) or pip.install("--no-deps", *_from_torch_index("cpu", torch))):
        _say("Found no CPU build of torch; installing the default one.")


def _torch_sources(cuda: Cuda, version: str | None, machine: Survey) -> Iterator[list[str]]:
    """pip's arguments for each place that may have the build. Unlike `==`, `===` does not match `+cpu`."""
    tag = f"cu{cuda.version.replace('.', '')}"
    if version:
        if cuda.major == 13:
            yield [f"torch==={version}"]
        yield [f"torch=={version}+{tag}"]
        yield _from_torch_index(tag, f"torch=={version}+{tag}")
    yield _from_torch_index(tag, "torch")
    too_old = machine.cards and not builds.best_fit(machine, [builds.CUDA_12_8])
    if cuda.major == 12 and machine.processor == "x86_64" and not too_old:
        yield [f"torch==={builds.LAST_PLAIN_12}"]


def _torch_version() -> str | None:
    return (version_of("torch") or "").partition("+")[0] or None


def _get_cuda_torch(pip: Pip, cuda: Cuda, pinned: str | None, machine: Survey) -> None:
    """Without its dependencies, which pip must choose together with JAX's."""
    version, present = pinned or _torch_version(), builds.installed_cuda()
    if present and present.name == cuda.name and _torch_version() == version:
        return
    for source in _torch_sources(cuda, version, machine):
        if not pip.install("--no-deps", "--force-reinstall", *source):
            continue
        if (present := builds.installed_cuda()) and present.major == cuda.major:
            if version and _torch_version() != version:
                warn(
                    f"torch {version} for CUDA {cuda.version} could not be had, so this is torch "
                    f"{_torch_version()} for CUDA {present.version}, which is not tested. {pip.reason}."
                )
            return
    raise BenchmarkError(
        f"could not get torch's build for CUDA {cuda.version}; {pip.reason}. Let pip reach PyTorch's own index or "
        f"a mirror of it, and try again. To do without the GPU, run `{setup_command(CPU)}`."
    )


def _libraries() -> dict[str, metadata.Distribution]:
    named = ((re.sub(r"[_.]", "-", each.name or "").lower(), each) for each in metadata.distributions())
    return {name: each for name, each in named if name.startswith(("nvidia-", "jax-cuda"))}


def remove(pip: Pip, names: Sequence[str]) -> None:
    if names and not pip.run("uninstall", "--yes", *sorted(names)):
        raise BenchmarkError(f"could not remove {' '.join(sorted(names))}; {pip.reason}.")


def _remove_other_cuda(pip: Pip, cuda: Cuda) -> None:
    """cuDNN, NCCL and others have the same files for both versions, so to remove one is to damage its twin."""
    other, names = 25 - cuda.major, _libraries().keys()
    stale = {name for name in names if name.endswith(f"-cu{other}") or name.startswith(f"jax-cuda{other}-")}
    remove(pip, [*stale, *names & {name.replace(f"-cu{other}", f"-cu{cuda.major}") for name in stale}])


def _remove_cuda_13_folder(pip: Pip) -> None:
    """If `nvidia/cu13` exists, JAX looks for its compiler only there. The extra `test` has a package in it."""
    inside = (
        name for name, each in _libraries().items() if "nvidia/cu13/" in (each.read_text("RECORD") or "")
    )
    remove(pip, list(inside))


def _install_together(pip: Pip, requirements: Sequence[str], pins: str) -> bool:
    """Whether the pins held."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        file.write(pins)
        file.flush()
        if pins and pip.install("--constraint", file.name, *requirements):
            return True
    if pins:
        _say("The tested versions in constraints.txt do not install here; trying the newest ones.")
    if not pip.install(*requirements, shows_errors=True):
        raise BenchmarkError(f"pip could not install {' '.join(requirements)}. Its reason is above.")
    return False


def chosen(machine: Survey, asked: str | None) -> Choice:
    """An environment from before choices were remembered shows by JAX's plug-in that it is meant for GPUs."""
    earlier = builds.remembered()
    if not (earlier or machine.cards) and (majors := builds.jax_cudas()):
        earlier = f"cuda{max(majors)}"
    return builds.choose(machine, asked, earlier)


def install(asked: str | None, constraints: Path | None, pip: Pip, project: Sequence[str] = ()) -> bool:
    """Installs the builds, in one go with pip's arguments `project`. Returns whether the constraints held."""
    choice = chosen(machine := survey(), asked)
    if choice.reason:
        _say(choice.reason)
    pins = constraints.read_text("utf-8", "replace") if constraints else ""
    pinned = pin[1] if (pin := _TORCH_PIN.search(pins)) else None
    if cuda := CUDAS.get(choice.name):
        _get_cuda_torch(pip, cuda, pinned, machine)
        _remove_other_cuda(pip, cuda)
        pins = _TORCH_PIN.sub("", pins)
        requirements = [*project, f"jax[cuda{cuda.major}]", f"torch=={version_of('torch')}"]
    else:
        _get_cpu_torch(pip, pinned)
        requirements = [*project, *["jax[tpu]"] * (choice.name == TPU)]
    held = _install_together(pip, requirements, pins) if requirements else True
    if cuda and cuda.major == 12:
        _remove_cuda_13_folder(pip)
    if cuda and (why := builds.why_no_cuda()):
        raise BenchmarkError(f"pip has finished, but {why}. Check pip's settings, and try again.")
    if asked or choice.name != CPU:
        builds.remember(choice.name)
    return held


def announce(asked: str | None) -> str:
    """The name of the builds that `install` would choose, once any warning is given."""
    choice = chosen(survey(), asked)
    if choice.warning:
        warn(choice.warning)
    return choice.name


def main() -> int:
    """With a project, installs it. Without, prints the name of the builds."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--asked", default="", choices=["", *builds.NAMES])
    parser.add_argument("--project")
    args, prefix = parser.parse_args(), Path(sys.prefix)
    try:
        if args.project is None:
            print(announce(args.asked or None))
            return 0
        (prefix / "unpinned").unlink(missing_ok=True)
        pip, project = Pip(prefix / "setup.log"), ["--editable", args.project]
        if not install(args.asked or None, Path("constraints.txt"), pip, project):
            (prefix / "unpinned").touch()
    except BenchmarkError as error:
        _say(f"scripts/setup: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
