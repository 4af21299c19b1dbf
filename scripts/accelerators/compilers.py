"""Installs the compilers that match the installed JAX, each in a folder of its own."""

import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from steadybench.files.hashing import digest
from steadybench.toolchain.build import cache_folder

JAX_EXTRAS = {"cuda": "cuda13", "tpu": "tpu"}


class Unavailable(Exception):
    pass


def requirements(kind: str) -> list[str]:
    """What JAX's own extra adds, but for a second jaxlib."""
    listed = map(Requirement, metadata.requires("jax") or ())
    return [
        str(each).partition(";")[0]
        for each in listed
        if each.marker and each.marker.evaluate({"extra": JAX_EXTRAS[kind]}) and each.name != "jaxlib"
    ]


def installed(kind: str) -> Path:
    wanted = requirements(kind)
    folder = cache_folder() / "compilers" / f"{kind}-{digest([wanted, sys.implementation.cache_tag])[:12]}"
    if not folder.is_dir():
        folder.parent.mkdir(exist_ok=True)
        print(f"Installing {' '.join(wanted)} in {folder}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", f"{scratch}/new"]
            done = subprocess.run([*pip, *wanted], capture_output=True, text=True)
            if done.returncode:
                said = done.stderr.strip().rpartition("\n")[2]
                raise Unavailable(f"pip cannot install its compiler ({said})")
            Path(scratch, "new").rename(folder)
    return folder


def without_network() -> list[str]:
    """What to put before a command."""
    for prefix in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if shutil.which("unshare") and not subprocess.run([*prefix, "true"], capture_output=True).returncode:
            return prefix
    raise Unavailable("`unshare --net` does not work here. Run as root, or allow user namespaces")
