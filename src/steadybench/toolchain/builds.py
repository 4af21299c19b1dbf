"""Which builds of JAX and torch suit a machine, and which are installed. It needs only Python, for set-up's sake."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import setup_command
from steadybench.toolchain.cards import Card, Survey


@dataclass(frozen=True)
class Cuda:
    """The limits are the stricter of JAX's installation page and torch's `PYTORCH_RELEASES_CODE_CC`."""

    name: str
    version: str  # of the CUDA that torch is built with
    driver: int
    oldest: int  # compute capabilities, as 75 for 7.5
    newest: int | None = None

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])


CUDA_13 = Cuda("cuda13", "13.0", 580, 75)
CUDA_12 = Cuda("cuda12", "12.6", 525, 52, 90)
CUDA_12_9 = Cuda("cuda12.9", "12.9", 525, 75)  # for Blackwell under a driver before 580
CUDAS = {each.name: each for each in (CUDA_13, CUDA_12, CUDA_12_9)}  # the preferred one first
# The last torch whose wheel on PyPI is for CUDA 12.
LAST_PLAIN_12, CUDA_12_8 = "2.10.0", replace(CUDA_12_9, version="12.8", oldest=70)
OLDEST_ON_ARM = 80
CPU, TPU, ANY_CUDA = "cpu", "tpu", "cuda"
NAMES = (CPU, ANY_CUDA, *CUDAS, TPU)


def why_unfit(cuda: Cuda, card: Card, machine: Survey) -> str | None:
    oldest = max(cuda.oldest, OLDEST_ON_ARM) if machine.processor == "aarch64" else cuda.oldest
    if card.capability and card.capability < oldest:
        return f"CUDA {cuda.major}'s builds need compute capability {oldest / 10} or more, and the card is {card}"
    if card.capability and cuda.newest and card.capability > cuda.newest:
        return f"CUDA {cuda.version}'s builds end at compute capability {cuda.newest / 10}, and the card is {card}"
    if int(machine.driver.partition(".")[0]) < cuda.driver:
        return f"CUDA {cuda.major} needs driver {cuda.driver} or newer, and this machine has {machine.driver}"
    return None


def _misfits(cuda: Cuda, machine: Survey) -> list[str]:
    return [why for card in machine.cards if (why := why_unfit(cuda, card, machine))]


def best_fit(machine: Survey, among: Sequence[Cuda] = tuple(CUDAS.values())) -> Cuda | None:
    """The first that runs on the most cards, if it runs on any."""
    best = min(among, key=lambda cuda: len(_misfits(cuda, machine)))
    return best if len(_misfits(best, machine)) < len(machine.cards) else None


def why_none_fits(machine: Survey) -> str | None:
    if not machine.cards or best_fit(machine):
        return None
    card = machine.cards[0]
    return why_unfit(CUDA_12_9 if (card.capability or 0) > (CUDA_12.newest or 0) else CUDA_12, card, machine)


@dataclass(frozen=True)
class Choice:
    name: str  # one of NAMES, but not ANY_CUDA
    reason: str = ""  # to say when it is installed
    warning: str = ""  # to say every time


def _fitted(cuda: Cuda, machine: Survey) -> Choice:
    cards = ", ".join(dict.fromkeys(card.name for card in machine.cards))
    left = "".join(
        f"One card cannot be used: {why}. Choose cards with CUDA_VISIBLE_DEVICES."
        for why in _misfits(cuda, machine)[:1]
    )
    return Choice(cuda.name, f"Chose CUDA {cuda.version} for {cards} with driver {machine.driver}.", left)


def _as_asked(asked: str, machine: Survey, earlier: str | None) -> Choice:
    if not machine.cards:
        cuda = CUDAS.get(asked) or CUDAS.get(earlier or "", CUDA_13)
        span = f"{cuda.oldest / 10} " + (f"to {cuda.newest / 10}" if cuda.newest else "or more")
        older = f" For older ones, run `{setup_command(CUDA_12.name)}`." if cuda is CUDA_13 else ""
        return Choice(
            cuda.name,
            f"{machine.fault or 'No GPU is seen here'}. CUDA {cuda.version} needs machines with driver "
            f"{cuda.driver} or newer and compute capability {span}.{older}",
        )
    among = [cuda for name, cuda in CUDAS.items() if name.startswith(asked)]
    if found := best_fit(machine, among):
        return _fitted(found, machine)
    better = best_fit(machine)
    why = _misfits(among[0], machine)[0] if better else why_none_fits(machine)
    fix = f"Run `{setup_command(better.name)}`" if better else "A newer driver or card is needed"
    raise BenchmarkError(
        f"{why}. {fix}. To set up for other machines, run `CUDA_VISIBLE_DEVICES= {setup_command(asked)}`."
    )


def _kept(name: str, machine: Survey) -> Choice:
    """Nodes share an environment, so one that it does not suit must not change it under the others."""
    misfits = _misfits(CUDAS[name], machine) if name in CUDAS else []
    if not misfits:
        return Choice(name)
    better = best_fit(machine)
    fix = f" Run `{setup_command(better.name)}` to change that." if better and better.name != name else ""
    return Choice(name, warning=f"This environment is set up for {name}, but {misfits[0]}.{fix}")


def choose(machine: Survey, asked: str | None = None, remembered: str | None = None) -> Choice:
    """Raises BenchmarkError if CUDA is asked for and cannot run on any card here."""
    if asked in (CPU, TPU):
        return Choice(asked)
    if asked:
        return _as_asked(asked, machine, remembered)
    if remembered:
        return _kept(remembered, machine)
    if found := best_fit(machine):
        return _fitted(found, machine)
    why = machine.fault or why_none_fits(machine)
    return Choice(CPU, warning=f"Going on for the CPU alone: {why}." if why else "")


def _memory() -> Path:
    return Path(sys.prefix, "share", "steadybench", "build")


def remembered() -> str | None:
    """What this environment was set up for. A CPU that was not asked for is not remembered."""
    try:
        name = _memory().read_text().strip()
    except (OSError, ValueError):
        return None
    return name if name in (CPU, TPU, *CUDAS) else None


def remember(name: str) -> None:
    _memory().parent.mkdir(parents=True, exist_ok=True)
    _memory().write_text(f"{name}\n")


def version_of(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def jax_cudas() -> dict[int, str]:
    """The version of each of JAX's CUDA plug-ins, by CUDA's major version."""
    return {major: found for major in (12, 13) if (found := version_of(f"jax-cuda{major}-plugin"))}


def torch_cuda() -> str | None:
    """Such as "13.0". It is read from torch's source, since a version from PyPI or conda does not show it."""
    spec = find_spec("torch")
    try:
        text = Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""
    except (OSError, ValueError):
        return None
    found = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", text, re.MULTILINE)
    return found[1] if found else None


def installed_cuda() -> Cuda | None:
    """The limits of what is installed, going by torch."""
    if (version := torch_cuda()) is None:
        return None
    numbers = tuple(map(int, version.split(".")))
    if version == CUDA_12_8.version and (version_of("torch") or "").startswith(("2.8.", "2.9.", "2.10.")):
        return CUDA_12_8
    like = CUDA_13 if numbers >= (13, 0) else CUDA_12_9 if numbers >= (12, 8) else CUDA_12
    return replace(like, version=version)


def why_no_cuda() -> str | None:
    """What keeps the installed JAX and torch from using a GPU together."""
    torch, plugins = installed_cuda(), jax_cudas()
    if torch is None or not plugins:
        lacking = " and ".join(["JAX"] * (not plugins) + ["torch"] * (torch is None))
        return f"{lacking} {'are' if torch is None and not plugins else 'is'} installed without CUDA"
    if list(plugins) != [torch.major]:
        return f"torch is built for CUDA {torch.major}, but JAX for CUDA {' and '.join(map(str, plugins))}"
    if plugins[torch.major] != (jaxlib := version_of("jaxlib")):
        return f"JAX's CUDA plug-in is version {plugins[torch.major]}, but jaxlib is {jaxlib}"
    return None
