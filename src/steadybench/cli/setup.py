"""Install the builds of JAX and torch for a GPU or TPU, or engines with the tools that convert checkpoints for them.

`cuda` chooses between CUDA 12 and 13 by the driver and card. llama.cpp is compiled for this CPU, which takes a few
minutes. What is installed already is left as it is.
"""

import argparse
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import bundle
from steadybench.measure.suite import resolve
from steadybench.models.engine_choices import engine_name
from steadybench.models.engines.installed import tools_folder
from steadybench.plugin.kinds import Engine
from steadybench.plugin.registry import installed
from steadybench.toolchain import builds, installer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "engines",
        nargs="+",
        metavar="NAME",
        help=f"a build ({', '.join(builds.NAMES)}), or an engine: "
        "llama.cpp, onnxruntime, openvino, torch-compile or transformers",
    )
    parser.add_argument("--constraint", type=Path, metavar="FILE", help="the versions to install, as for pip")


def _requirements(extra: str) -> list[str]:
    """A checkout's are read from its own file, since it need not be installed."""
    if (project := bundle() / "pyproject.toml").is_file():
        return tomllib.loads(project.read_text("utf-8"))["project"]["optional-dependencies"].get(extra, [])
    every = map(Requirement, metadata.requires("steadybench") or ())
    own = (each for each in every if each.marker and each.marker.evaluate({"extra": extra}))
    return [str(each).partition(";")[0] for each in own]


def _engine(given: str) -> Engine:
    try:
        name = engine_name(given)
    except ValueError as error:
        raise BenchmarkError(f"setup: {error}.") from error
    if fault := installed(Engine).broken.get(name):
        raise BenchmarkError(fault)
    return installed(Engine).working[name]


def _for_this_build(engine: Engine, pip: installer.Pip) -> list[str]:
    """An extra such as `onnxruntime-cuda13` takes the place of the engine's own, whose files it would overwrite."""
    extra, cuda = canonicalize_name(engine.name), builds.installed_cuda()
    plain, special = _requirements(extra), _requirements(f"{extra}-cuda{cuda.major}") if cuda else []
    if not special:
        return plain
    before, after = ({Requirement(each).name for each in listed} for listed in (plain, special))
    if any(map(builds.version_of, before - after)):
        installer.remove(pip, [name for name in before ^ after if builds.version_of(name)])
    return special


def _install(engine: Engine, constraint: Path | None, pip: installer.Pip) -> None:
    if engine.installer:  # first, or pip would build the library in its own way
        resolve(engine.installer)(tools_folder(engine.name), constraint)
    pins = ["--constraint", str(constraint)] * bool(constraint)
    if (requirements := _for_this_build(engine, pip)) and not pip.install(*pins, *requirements):
        raise BenchmarkError(f"pip could not install {' '.join(requirements)}. Its reason is above.")


def main(args: argparse.Namespace) -> int:
    if args.constraint and not args.constraint.is_file():
        raise BenchmarkError(
            f"{args.constraint}: not a file. Give pip's constraints, or leave --constraint out."
        )
    asked = list(dict.fromkeys(name.lower() for name in args.engines if name.lower() in builds.NAMES))
    if len(asked) > 1:
        raise BenchmarkError(f"an environment holds one build. Give {asked[0]} or {asked[1]}.")
    engines = [_engine(name) for name in args.engines if name.lower() not in asked]
    constraint, pip = args.constraint and args.constraint.absolute(), installer.Pip()
    try:
        for name in asked:
            print(f"Setting up {installer.announce(name)}.", file=sys.stderr, flush=True)
            installer.install(name, constraint, pip)
        for engine in engines:
            print(f"Setting up {engine.name}.", file=sys.stderr, flush=True)
            _install(engine, constraint, pip)
    except OSError as error:
        raise BenchmarkError(
            f"{error.filename or sys.prefix}: {error.strerror}. Use an environment that you may write to."
        ) from error
    return 0
