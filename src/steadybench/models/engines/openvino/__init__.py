"""The engine `openvino`. Planning imports this."""

from typing import Any

from steadybench.files.settings import Setting, choice, integer
from steadybench.measure.devices import Device
from steadybench.models.engines import TRANSFORMERS
from steadybench.models.engines.installed import absent
from steadybench.models.engines.openvino import exporter
from steadybench.plugin.kinds import Conversion, Engine, Source

AUTO = "auto"
# Our names for element types, with OpenVINO's.
FLOATS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
CACHES = FLOATS | {"int8": "u8"}
_MODES = ("int8_asym", "int8_sym", "int4_asym", "int4_sym")  # of NNCF


def _type_setting(types: dict[str, str], help: str) -> Setting:
    return Setting(AUTO, choice(AUTO, *types, aliases={own: name for name, own in types.items()}), help)


def _group_size(value: Any) -> int | str:
    word = str(value).strip().lower()
    return AUTO if word == AUTO else 0 if word in ("off", "false") else integer(0)(value)


def _conversions(source: Source, dtype: str, device: Device) -> list[Conversion]:
    libraries = ("openvino", "torch", "transformers")
    steps = [Conversion("OpenVINO f32", f"{__name__}.convert:export", {}, libraries, exporter.PINS)]
    name = f"OpenVINO {dtype}"
    if dtype in _MODES:
        steps += [Conversion(name, f"{__name__}.convert:compress", {"mode": dtype}, ("nncf", "openvino"))]
    elif dtype != "f32":
        steps += [Conversion(name, f"{__name__}.convert:narrow", {"kind": dtype}, ("openvino",))]
    return steps


def _missing(source: Source, device: Device) -> str | None:
    if source.ready_made:
        return absent("openvino")
    return absent("openvino", "nncf", "transformers") or exporter.missing()


ENGINE = Engine(
    "openvino",
    f"{__name__}.engine:build",
    libraries=("openvino",),
    formats=(*(TRANSFORMERS.formats or ()), "openvino"),
    devices=("cpu",),  # its GPU back end is for Intel's
    dtypes=FLOATS | {"int8": "int8_asym", "int4": "int4_asym"} | {mode: mode for mode in _MODES},
    settings={
        "attention": Setting(AUTO, choice(AUTO, "paged", "stateful"), "auto is paged where it can be"),
        "inference_precision": _type_setting(FLOATS, "the float type of the arithmetic"),
        "cache_type": _type_setting(CACHES, "the type of the keys and values"),
        "dynamic_quantization_group_size": Setting(
            AUTO, _group_size, "how many 8-bit activations share a scale; 0 keeps them as floats"
        ),
    },
    conversions=_conversions,
    missing=_missing,
    installer=f"{__name__}.exporter:install",
)
