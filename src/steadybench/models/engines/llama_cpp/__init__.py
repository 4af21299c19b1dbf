"""The engine `llama.cpp`."""

from steadybench.files.settings import Setting, boolean, choice, integer
from steadybench.measure.devices import Device
from steadybench.models.engines.installed import absent
from steadybench.models.engines.llama_cpp import installation
from steadybench.plugin.kinds import Conversion, Engine, Source

# The formats that need no importance matrix.
_FORMATS = (
    *("q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1", "q4_0"),
    *("iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s", "iq3_m", "iq3_s", "q2_k"),
)
FLOATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_USUAL = FLOATS | {"int8": "q8_0", "int4": "q4_k_m"}
_SWITCH = dict.fromkeys(("true", "yes", "1"), "on") | dict.fromkeys(("false", "no", "0"), "off")
_CACHE_TYPES = ("f16", "f32", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")

# The defaults are those of llama-bench.
_SETTINGS = {
    "flash_attention": Setting("auto", choice("auto", "on", "off", aliases=_SWITCH), "auto, on or off"),
    "cache_type": Setting(
        "f16", choice(*_CACHE_TYPES, aliases=_USUAL | {"int4": "q4_0"}), "of the keys and the values"
    ),
    "ubatch": Setting(512, integer(high=2**16), "the most tokens in one pass"),
    "repack": Setting(True, boolean, "whether quantised weights are laid out anew for this CPU"),
}


def _conversions(source: Source, dtype: str, device: Device) -> list[Conversion]:
    module, converter = f"{__name__}.convert", {"converter": installation.converter_version()}
    return [
        Conversion("GGUF", f"{module}:to_gguf", libraries=("torch", "transformers"), tools=converter),
        Conversion(f"GGUF {dtype.upper()}", f"{module}:to_format", {"name": dtype}, (installation.PACKAGE,)),
    ]


def _missing(source: Source, device: Device) -> str | None:
    if absent("llama_cpp"):
        return "llama.cpp is not installed"
    if device.kind == "cuda" and installation.lacks_cuda():
        return "this llama.cpp was built without CUDA"
    if source.ready_made:
        return None
    if installation.converter_version() is None:
        return "llama.cpp's converter is not installed"
    return absent("gguf", "torch", "transformers")


ENGINE = Engine(
    "llama.cpp",
    f"{__name__}.engine:build",
    (installation.PACKAGE, "gguf"),
    formats=("huggingface", "peft", "gguf"),
    devices=("cpu", "cuda"),
    identity=lambda device: {"build": installation.build_digest()},
    dtypes=_USUAL | {name: name for name in _FORMATS},
    settings=_SETTINGS,
    conversions=_conversions,
    missing=_missing,
    installer=f"{__name__}.installer:install",
)
