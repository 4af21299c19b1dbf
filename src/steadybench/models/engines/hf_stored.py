"""Loads a quantised Hugging Face folder through transformers, which sees nothing of it but the safetensors."""

from __future__ import annotations

import copy
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase, Unsupported
from steadybench.measure.devices import Device
from steadybench.models.engines import hf_loading
from steadybench.models.engines.installed import setup_command
from steadybench.models.readers.hf_support import QUANTISATION_KEYS, SIDE_FILE_KEY, sections
from steadybench.models.readers.hf_weights import Weights
from steadybench.models.readers.safetensors_index import index_safetensors
from steadybench.models.readers.stored import FLOAT_TYPES, StoredArray
from steadybench.models.weight_files import SHARD_INDEX, some
from steadybench.plugin.kinds import Source

_INSTALL = {
    "awq": "pip install gptqmodel accelerate",
    "bitsandbytes": "pip install bitsandbytes accelerate",
    "compressed-tensors": "pip install compressed-tensors accelerate",
    "gptq": "pip install gptqmodel optimum accelerate",
}
_OF_ACTIVATIONS = re.compile(r"(input|activation|output|[qkv])_(global_)?(scale|zero_point)")


def _unquantised(config: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if key not in (*QUANTISATION_KEYS, SIDE_FILE_KEY)}
    return {key: _unquantised(value) if isinstance(value, dict) else value for key, value in kept.items()}


def open_stored(source: Source) -> Weights:
    """Its config is that of the model before it was quantised."""
    arrays: dict[str, StoredArray] = {}
    for file in source.weight_files:
        own = index_safetensors(file)
        if twice := sorted(own.keys() & arrays.keys()):
            raise BenchmarkError(
                f"{file}: {twice[0]} is also in {arrays[twice[0]].path.name}. Keep the files of one model."
            )
        arrays |= own
    first, *others = source.weight_files
    return Weights(_unquantised(source.config), arrays, first.parent if others else first)


def quantisation(source: Source) -> dict[str, Any]:
    """The `quantization_config`. Without one that it knows, transformers would read packed weights as whole."""
    hf_loading.prepare_libraries()
    from transformers.quantizers.auto import AutoHfQuantizer

    declared = (section.get("quantization_config") for _, section in sections(source.config))
    found = next((each for each in declared if isinstance(each, dict) and each), {})
    if found.get("load_in_4bit") or found.get("load_in_8bit"):
        found = found | {"quant_method": "bitsandbytes"}
    if not isinstance(method := found.get("quant_method"), str):
        sign = source.config.get(SIDE_FILE_KEY)
        cause = f"it does not read {sign}" if sign else "no `quantization_config` gives a `quant_method`"
    elif method == "gguf" or not AutoHfQuantizer.supports_quant_method(found):
        cause = f"it has no `quant_method: {method:.80}`"
    elif not source.weight_files:
        cause = "it has no weights"
    else:
        return found
    raise Unsupported(
        f"{source.config_path}: transformers cannot run this quantised model, as {cause}. "
        "Give the model that it was made from."
    )


def refusal(what: str, device: Device, error: Exception) -> SkipCase:
    cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
    return SkipCase(f"transformers cannot run {what} on {device.kind} here: {cause}", transient=True)


def load(outline: Any, weights: Weights, settings: dict[str, Any], device: Device) -> tuple[Any, list[str]]:
    """The model, and notes."""
    method, config = settings["quant_method"], copy.deepcopy(outline.config)
    config.quantization_config = copy.deepcopy(settings)
    if "dtype" not in weights.config and "torch_dtype" not in weights.config:
        config.dtype = None  # that of the stored floats
    placement = {} if device.kind == "cpu" else {"device_map": {"": device.torch}}
    files = dict.fromkeys(array.path for array in weights.arrays.values())
    links = {path: f"part-{number}.safetensors" for number, path in enumerate(files)}
    index = {"metadata": {}, "weight_map": {name: links[each.path] for name, each in weights.arrays.items()}}
    with tempfile.TemporaryDirectory() as folder:  # the real one may hold code, pickles or an adapter
        for path, link in links.items():
            Path(folder, link).symlink_to(path.absolute())
        Path(folder, SHARD_INDEX).write_text(json.dumps(index))
        Path(folder, "config.json").write_text("{}")
        try:
            model, report = type(outline).from_pretrained(
                folder,
                config=config,
                use_safetensors=True,
                local_files_only=True,
                **placement,
                **hf_loading.LOADING,
            )
        except ImportError as error:
            command = setup_command("torch-compile") if method == "torchao" else _INSTALL.get(method)
            if command is None:  # its own message names the library
                raise refusal(method, device, error) from error
            raise SkipCase(
                f"{method} needs a library that is missing: run `{command}`", transient=True
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # each library refuses in its own way
            raise refusal(method, device, error) from error
    notes = hf_loading.review(report, weights)
    _require_scales(outline, report["unexpected_keys"], weights)
    return model.eval(), notes


def _scales(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Those that may say how to read a layer's `weight`, as (layer, own name)."""
    for layer, _, own in (name.rpartition(".") for name in sorted(names)):
        if own not in ("weight", "bias", "weight_format") and not _OF_ACTIVATIONS.fullmatch(own):
            yield layer, own


def _require_scales(outline: Any, unused: Iterable[str], weights: Weights) -> None:
    """Without them, transformers lets a matrix of whole numbers pass for weights."""
    layers = {name.rpartition(".")[0] for name, each in outline.named_parameters() if each.ndim > 1}
    if lost := [f"{layer}.{own}" for layer, own in _scales(unused) if layer in layers]:
        raise SkipCase(
            f"{weights.where}: transformers leaves out {some(lost)}, so it would not run the stored model. "
            "Restore the `quantization_config` that these weights were saved with."
        )
    scaled = {f"{layer}.weight" for layer, _ in _scales(weights.arrays)}
    for name, array in weights.arrays.items():
        if name.endswith(".weight") and array.dtype not in FLOAT_TYPES and name not in scaled:
            raise BenchmarkError(
                f"{array.path}: {name} is stored as {array.dtype}, but its scales are missing. "
                "Download or save the model again."
            )
