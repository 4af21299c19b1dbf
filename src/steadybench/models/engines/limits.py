"""How far a model can see, by its Hugging Face config. That may be empty, or of a family that we do not know."""

from collections.abc import Mapping
from typing import Any

CONTEXT_NAMES = ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions")
_MISTRAL_WINDOW = 4096  # transformers' default


def positive(*values: Any) -> int | None:
    """The first that is a whole number above 0."""
    return next((each for each in values if type(each) is int and each > 0), None)


def text_part(config: Mapping[str, Any]) -> dict[str, Any]:
    """With the language model's settings on top, if it is one of several parts."""
    inner = config.get("text_config")
    return {**config, **(inner if isinstance(inner, dict) else {})}


def max_context(config: Mapping[str, Any]) -> int | None:
    return positive(*map(text_part(config).get, CONTEXT_NAMES))


def sliding_window(config: Mapping[str, Any]) -> int | None:
    """If any layer has one. A config may state a window that its family does not use."""
    text = text_part(config)
    family = str(text.get("model_type"))
    slides = family != "llama" and text.get("use_sliding_window", not family.startswith("qwen"))
    has_layer = "sliding_attention" in (text.get("layer_types") or ["sliding_attention"])
    window = text.get("sliding_window", family == "mistral" and _MISTRAL_WINDOW)
    return positive(window) if slides and has_layer else None
