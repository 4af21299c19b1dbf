"""The libraries that the suite can time."""

from steadybench.plugin.kinds import Backend
from steadybench.toolchain.build import compiler_version

_SPCONV_BUILDS = ("", "-cu114", "-cu118", "-cu120", "-cu121", "-cu124", "-cu126")
BUILTIN = Backend(
    "builtin",
    f"{__name__}.builtin:Builtin",
    "torch",
    "torch is not installed: `pip install torch`",
    identity=lambda device: {"compiler": compiler_version(cxx=True) if device.kind == "cpu" else None},
)
SPCONV = Backend(
    "spconv",
    f"{__name__}.spconv:Spconv",
    "spconv",
    "spconv is not installed: `pip install spconv` (CPU) or `pip install spconv-cu126` (CUDA), "
    "on Python 3.13 or older",
    tuple(f"spconv{build}" for build in _SPCONV_BUILDS),
)
TORCH_LATTICE = Backend(
    "torch_lattice",
    f"{__name__}.lattice:TorchLattice",
    "torch_lattice",
    "torch-lattice is not installed: in a Python 3.14 environment, `pip install --no-deps torch-lattice` "
    "and `pip install torch==2.11.0 nvidia-cuda-runtime-cu12 lattice-contract numpy safetensors tqdm`, "
    "then give that environment's interpreter as the back end's `python`",
    ("torch-lattice",),
)
