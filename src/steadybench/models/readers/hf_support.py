"""Which Hugging Face models no engine runs, and which only `transformers` does. Planning imports this."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steadybench.errors import Unsupported

# What planning adds to a config: an adapter's settings, and the name of a file that declares quantisation.
ADAPTER_KEY, SIDE_FILE_KEY = "_steadybench_adapter", "_steadybench_quantised_by"
QUANTISATION_FILES = (
    *("hf_quant_config.json", "quantize_config.json", "quant_config.json", "quantization_config.json"),
    *("quantization_map.json", "quanto_qmap.json"),
)
QUANTISATION_KEYS = ("quantization_config", "quantization", "compression_config", "quantize_config")
# transformers has these, but they return no cache that it can go on from.
_WITHOUT_CACHE = ("openai-gpt", "recurrent_gemma", "reformer", "rwkv", "xlm", "xlnet")
_GENERATIVE = ("CausalLM", "LMHeadModel", "ConditionalGeneration")


def sections(config: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The config and those inside it, such as `text_config`, each with the prefix of its keys."""
    yield path, config
    for key, value in config.items():
        if isinstance(value, dict) and key != ADAPTER_KEY:
            yield from sections(value, f"{path}{key}.")


def quantised(where: Path, sign: str) -> Unsupported:
    return Unsupported(
        f"{where}: the model is quantised ({sign}), so its weights cannot be read as plain numbers. "
        "Give the model that it was made from."
    )


def quantisation(config: Mapping[str, Any]) -> str | None:
    """What declares the model quantised, if anything does."""
    for prefix, section in sections(config):
        for key in QUANTISATION_KEYS:
            if section.get(key):
                return f"`{prefix}{key}`"
    return f"says {config[SIDE_FILE_KEY]}" if config.get(SIDE_FILE_KEY) else None


def require_decoder(path: Path, config: Mapping[str, Any]) -> None:
    """Every engine asks this first, so that none sends the user to another that would refuse too."""
    if sign := quantisation(config):
        raise quantised(path.parent, sign)
    if config.get("is_encoder_decoder") is True:
        raise Unsupported(f"{path}: `is_encoder_decoder` is set, and only decoder-only models are timed.")


def other_task(config: Mapping[str, Any]) -> str | None:
    """The class that it was saved from, if that predicts no next token."""
    names = config.get("architectures")
    if isinstance(names, list) and names and not any(str(name).endswith(_GENERATIVE) for name in names):
        return f"it was saved as {names[0]!s:.80}, which is not a causal language model"
    return None


def unsupported(path: Path, config: Mapping[str, Any], setting: str) -> Unsupported:
    """For what `xla` and `native` lack."""
    family, families = str(config.get("model_type")), _causal_families()
    if task := other_task(config):
        advice = f"Besides, {task}."
    elif family in _WITHOUT_CACHE:
        advice = "In transformers it keeps no cache, so no engine times it."
    elif not families:
        advice = "The engine `transformers` may run it: pip install 'transformers>=5'."
    elif family in families:
        advice = "Use the engine `transformers`."
    else:
        advice = "The installed transformers has no such causal language model either."
    return Unsupported(f"{path}: {setting} is not supported. {advice}")


def _causal_families() -> set[str]:
    """Read from its source, since importing it would load torch. Empty if that cannot be done."""
    with contextlib.suppress(OSError, ValueError, ImportError):
        if (spec := find_spec("transformers")) and spec.origin:
            text = (Path(spec.origin).parent / "models" / "auto" / "modeling_auto.py").read_text("utf-8")
            table = text.partition("\nMODEL_FOR_CAUSAL_LM_MAPPING_NAMES =")[2].partition("\n)")[0]
            return set(re.findall(r'\(\s*"([\w-]+)",', table))
    return set()
