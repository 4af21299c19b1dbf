"""Engines: ways to run a checkpoint."""

from steadybench.plugin.kinds import Engine
from steadybench.toolchain.build import compiler_version

_JAX = ("jax", "jaxlib", "flax")
XLA = Engine("xla", f"{__name__}.xla:build", _JAX, ops=f"{__name__}.xla:make_ops")
NATIVE = Engine(
    "native",
    f"{__name__}.native.engine:build",
    _JAX,
    devices=("cpu",),
    identity=lambda device: {"compiler": compiler_version(cxx=True)},
    ops=f"{__name__}.native.engine:make_ops",
)
TRANSFORMERS = Engine(
    "transformers",
    f"{__name__}.hf_transformers:build",
    ("torch", "transformers"),
    formats=("huggingface", "peft", "quantised"),
    devices=("cpu", "cuda"),
    dtypes={name: name for name in ("float32", "bfloat16", "float16")},
)
