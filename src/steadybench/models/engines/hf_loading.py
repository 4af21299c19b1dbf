"""A checkpoint as a config and a model of transformers. No code of the model's runs."""

from __future__ import annotations

import copy
import functools
import json
import logging
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.models import lookalikes
from steadybench.models.readers.hf_support import other_task, require_decoder, sections
from steadybench.models.readers.hf_weights import BUFFERS, Weights
from steadybench.models.readers.lora import Merged
from steadybench.models.readers.options import MAX_BLOCKS, Options
from steadybench.models.weight_files import some

# These keys name code, kernels or weight files to fetch in place of the library's own.
_REDIRECTS = ("auto_map", "attn_implementation", "experts_implementation", "transformers_weights")
LOADING = {"ignore_mismatched_sizes": True, "output_loading_info": True, "use_kernels": False}


def _no_kernel(name: str, *_: Any, **__: Any) -> NoReturn:
    """With this error, those that have code of their own fall back on it."""
    raise FileNotFoundError(f"it needs the kernel {name} from the Hub, and steadybench fetches no code")


@functools.cache
def prepare_libraries() -> None:
    """Call it before a model's module is imported, which also imports torchao."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in ("torchao", "torch.utils._pytree", "bitsandbytes"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # Some layers and quantisers fetch a kernel whatever `use_kernels` says, and so does bitsandbytes.
    from transformers.integrations import hub_kernels

    for module, name in [(hub_kernels, "get_kernel_hub"), (sys.modules.get("kernels"), "get_kernel")]:
        if hasattr(module, name):
            setattr(module, name, _no_kernel)


def make_config(path: Path, values: Mapping[str, Any], has_weights: bool) -> Any:
    prepare_libraries()
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

    require_decoder(path, values)
    family = str(values["model_type"])
    if family not in CONFIG_MAPPING or CONFIG_MAPPING[family] not in MODEL_FOR_CAUSAL_LM_MAPPING:
        cause = other_task(values) or "a model's own code is never run"
        raise Unsupported(
            f"{path}: transformers has no causal language model of `model_type: {family}`, and {cause}."
        )
    for _, section in sections(values):  # building a million blocks would use up the memory
        for key in ("num_hidden_layers", "num_layers", "n_layers", "n_layer"):
            if isinstance(section.get(key), int):
                Options(path, section).integer(key, least=-1, most=MAX_BLOCKS)
    kept = {key: value for key, value in values.items() if not (key in _REDIRECTS or key.startswith("_"))}
    with tempfile.TemporaryDirectory() as folder:  # only a config read from a file is brought up to date
        Path(folder, "config.json").write_text(json.dumps(kept))
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # its validators share no base class
            cause = " ".join(str(error).split())[:300]
            raise BenchmarkError(
                f"{path}: transformers refuses it ({cause}). Correct that setting."
            ) from error
    if not has_weights:
        _require_as_meant(path, kept, config)
    return config


def _require_as_meant(path: Path, values: Mapping[str, Any], config: Any) -> None:
    """Without weights, a size under a mistaken key would take its default in silence."""
    aliases = dict(config.attribute_map)
    fields = set(getattr(config, "__dataclass_fields__", ()))
    given = {aliases.get(key, key) for key in values}
    unread = [key for key in values if key not in {*fields, *aliases, *aliases.values()}]
    lookalikes.require_sizes_as_meant(path, unread, sorted(fields - given - aliases.keys()))
    if isinstance(text := values.get("text_config"), dict) and hasattr(config.text_config, "attribute_map"):
        _require_as_meant(path, text, config.text_config)


def load(outline: Any, weights: Weights, dtype: str) -> tuple[Any, list[str]]:
    """The model, and notes. Left alone, transformers would fill in or drop weights and go on."""
    import torch
    from safetensors import safe_open

    opened = functools.cache(lambda path: safe_open(path, framework="pt"))
    tensors = {
        name: torch.from_numpy(array.read()).to(getattr(torch, dtype))
        if isinstance(array, Merged)
        else opened(array.path).get_tensor(array.name)
        for name, array in weights.arrays.items()
    }
    model, report = type(outline).from_pretrained(
        None,
        config=copy.deepcopy(outline.config),
        state_dict=tensors,
        dtype=getattr(torch, dtype),
        **LOADING,
    )
    return model, review(report, weights)


def review(report: Mapping[str, Any], weights: Weights) -> list[str]:
    """Notes on what `from_pretrained` reports. Raises unless every weight was found."""
    unused = sorted(name for name in report["unexpected_keys"] if not name.endswith(BUFFERS))
    if report["mismatched_keys"]:
        name, stored, implied = min(report["mismatched_keys"])
        raise BenchmarkError(
            f"{weights.where}: {name} has shape {list(stored)}, but the config implies {list(implied)}. "
            "Restore the config that these weights were trained with."
        )
    if report["missing_keys"]:
        raise weights.missing(sorted(report["missing_keys"]), unused)
    return [f"stored weights that this config does not use: {some(unused)}"] if unused else []
