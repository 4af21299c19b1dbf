"""Engines: ways to run a checkpoint."""

from steadybench.files.settings import Setting, choice
from steadybench.models.decoder.formats import AUTO, CACHE_TYPES, WEIGHT_BITS
from steadybench.plugin.kinds import Engine
from steadybench.toolchain.build import compiler_version

_JAX = ("jax", "jaxlib", "flax")
_DTYPES = {name: name for name in WEIGHT_BITS}
_SETTINGS = {
    "cache_type": Setting(AUTO, choice(AUTO, *CACHE_TYPES), "auto is the dtype, or float16 for int8 and int4")
}
XLA = Engine(
    "xla", f"{__name__}.xla:build", _JAX, ops=f"{__name__}.xla:make_ops", dtypes=_DTYPES, settings=_SETTINGS
)
NATIVE = Engine(
    "native",
    f"{__name__}.native.engine:build",
    _JAX,
    devices=("cpu",),
    identity=lambda device: {"compiler": compiler_version(cxx=True)},
    ops=f"{__name__}.native.engine:make_ops",
    dtypes=_DTYPES,
    settings=_SETTINGS,
)
TORCH_DTYPES = {name: name for name in ("float32", "bfloat16", "float16", "int8", "int4")}
ATTENTION = Setting("auto", choice("auto", "sdpa", "eager"), "auto is sdpa where the model has it")
# What transformers runs quantised models with.
_QUANTISERS = (
    "torchao",
    "accelerate",
    "bitsandbytes",
    "compressed-tensors",
    "gptqmodel",
    "optimum",
    "auto-round",
)
TRANSFORMERS = Engine(
    "transformers",
    f"{__name__}.hf_transformers:build",
    ("torch", "transformers", *_QUANTISERS),
    formats=("huggingface", "peft", "quantised"),
    devices=("cpu", "cuda"),
    dtypes=TORCH_DTYPES,
    settings={"attention": ATTENTION},
)
