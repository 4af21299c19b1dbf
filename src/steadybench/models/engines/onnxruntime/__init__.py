"""The engine `onnxruntime`."""

from steadybench.files.settings import Setting, boolean, choice, integer
from steadybench.measure.devices import Device
from steadybench.models.engines.installed import absent
from steadybench.plugin.kinds import Conversion, Engine, Source

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "int8": "int8", "int4": "int4"}  # the builder's names
_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")
_BUILDERS = (*_RUNTIMES, "onnxruntime-genai", "onnxruntime-genai-cuda", "onnx-ir", "torch", "transformers")
_OFF = dict.fromkeys(("false", "none", "disabled"), "off")  # YAML reads a bare `off` as false


def _conversions(source: Source, dtype: str, device: Device) -> list[Conversion]:
    # The builder does not support float16 for a CPU, but a CPU runs the graph that it makes for a GPU.
    options = {"precision": _PRECISIONS[dtype], "provider": "cuda" if dtype == "float16" else device.kind}
    return [Conversion(f"ONNX {dtype}", f"{__name__}.convert:convert", options, _BUILDERS)]


def _missing(source: Source, device: Device) -> str | None:
    builder = () if source.ready_made else ("onnxruntime_genai", "onnx_ir", "transformers")
    return absent("onnxruntime", "onnx", *builder)


ENGINE = Engine(
    "onnxruntime",
    f"{__name__}.engine:build",
    _RUNTIMES,
    formats=("huggingface", "peft", "onnx"),
    devices=("cpu", "cuda"),
    dtypes={name: name for name in _PRECISIONS},
    settings={
        "graph_optimization": Setting(
            "all", choice("off", "basic", "extended", "all", aliases=_OFF), "off, basic, extended or all"
        ),
        "accuracy_level": Setting(
            None, integer(0, 4), "of quantised products: 1 is float32, 4 is int8; if unset, the graph's own"
        ),
        "spinning": Setting(True, boolean, "whether idle threads spin"),
        "prepacking": Setting(True, boolean, "whether weights are laid out for the kernels when loaded"),
    },
    conversions=_conversions,
    missing=_missing,
)
