"""Install engines into this environment, with the tools that convert checkpoints for them.

llama.cpp is compiled for this CPU, which takes a few minutes. What is installed already is left as it is.
"""

import argparse
import subprocess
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "engines",
        nargs="+",
        metavar="ENGINE",
        help="llama.cpp, onnxruntime, openvino, torch-compile or transformers",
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


def _install(engine: Engine, constraint: Path | None) -> None:
    if engine.installer:  # first, or pip would build the library in its own way
        resolve(engine.installer)(tools_folder(engine.name), constraint)
    if requirements := _requirements(canonicalize_name(engine.name)):
        pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--quiet"]
        if subprocess.run(
            [*pip, *(["--constraint", str(constraint)] * bool(constraint)), *requirements]
        ).returncode:
            raise BenchmarkError(f"pip could not install {' '.join(requirements)}. Its reason is above.")


def main(args: argparse.Namespace) -> int:
    if args.constraint and not args.constraint.is_file():
        raise BenchmarkError(
            f"{args.constraint}: not a file. Give pip's constraints, or leave --constraint out."
        )
    for engine in list(map(_engine, args.engines)):
        print(f"Setting up {engine.name}.", file=sys.stderr, flush=True)
        try:
            _install(engine, args.constraint and args.constraint.absolute())
        except OSError as error:
            raise BenchmarkError(
                f"{error.filename or sys.prefix}: {error.strerror}. Use an environment that you may write to."
            ) from error
    return 0
