"""The environment of optimum-intel, which needs an older transformers than ours. Planning imports this.

It is a folder of the packages that differ. Our own interpreter searches it first, and finds the rest, such as
torch, where they are.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.models.engines.installed import tools_folder

PINS = {
    "optimum-intel": "2.2.0",
    "optimum": "2.3.0",
    "transformers": "5.0.0",  # the first that reads `rope_parameters`, and the last that it exports Gemma with
    "tokenizers": "0.22.2",
    "huggingface-hub": "1.21.0",
    "httpx": "0.29.0",
    "httpcore": "1.0.9",
}
_PACKAGES = "packages"


def packages() -> Path:
    return tools_folder("openvino") / _PACKAGES


def _is_current(folder: Path) -> bool:
    found = metadata.distributions(path=[str(folder)])
    return {(each.name or "").lower().replace("_", "-"): each.version for each in found} == PINS


def missing() -> str | None:
    return None if _is_current(packages()) else "OpenVINO's exporter is not installed"


def install(folder: Path, constraints: Path | None) -> None:
    """Our constraints do not apply: they are what this environment gets around."""
    if _is_current(folder / _PACKAGES):
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="installing-", dir=folder) as scratch:
        new = Path(scratch, _PACKAGES)
        # Compiling all of transformers would take longer than the rest.
        options = ["--quiet", "--no-deps", "--no-compile", "--only-binary", ":all:", "--target", str(new)]
        wanted = [f"{name}=={version}" for name, version in PINS.items()]
        variables = {name: value for name, value in os.environ.items() if name != "PIP_CONSTRAINT"}
        if subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, *wanted], env=variables
        ).returncode:
            raise BenchmarkError(
                f"{folder}: pip could not install OpenVINO's exporter. Fix what it says above, and run this again."
            )
        shutil.rmtree(folder / _PACKAGES, ignore_errors=True)
        new.rename(folder / _PACKAGES)
