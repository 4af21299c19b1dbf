"""Compiles the decoder, the training step and the Pallas kernels with the real compilers of devices that are not
here, and checks the memory that each program would take. Nothing runs, so it says nothing of results or speed.

The first run installs the compilers in steadybench's cache folder, apart from .venv: about 3.8 GB. It exits with 1
if a check fails or a device's compiler cannot be had. It needs Linux.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from compilers import Unavailable, installed, without_network
from targets import TARGETS


def check(name: str, only: list[str]) -> str:
    """In a process of its own, since JAX can be told of one device only."""
    kind = TARGETS[name].kind
    try:
        # libtpu asks a cloud's metadata address where it is, so it is never loaded with a network.
        prefix = without_network() if kind == "tpu" else []
        path = [str(installed(kind)), *filter(None, [os.environ.get("PYTHONPATH")])]
    except Unavailable as reason:
        return f"NOT COMPILED: {reason}"
    variables = {
        "PYTHONPATH": os.pathsep.join(path),
        "JAX_PLATFORMS": "cpu",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        "TPU_SKIP_MDS_QUERY": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [*prefix, sys.executable, str(Path(__file__).with_name("checks.py")), name, *only]
    return "FAILED" if subprocess.run(command, env=os.environ | variables).returncode else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-accelerators", description=__doc__)
    parser.add_argument("--devices", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="TEXT", help="checks with this in their name"
    )
    arguments = parser.parse_args()
    outcomes = {name: check(name, arguments.only) for name in arguments.devices}
    print("", *(f"{name:<5} {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
