"""Finding TPUs without claiming them."""

import os
import subprocess
import sys
from importlib.util import find_spec


def count_tpus() -> int:
    """Asked of a passing process, because the one that opens a TPU holds it until it ends."""
    if find_spec("libtpu") is None:
        return 0
    asked = subprocess.run(
        [sys.executable, "-c", "import jax; print(jax.local_device_count())"],
        env=os.environ | {"JAX_PLATFORMS": "tpu"},
        capture_output=True,
        text=True,
    )
    return int(asked.stdout.split()[-1]) if asked.returncode == 0 else 0
