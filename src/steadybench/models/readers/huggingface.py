"""Hugging Face safetensors checkpoints, of the families in `hf_families`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadybench.errors import Unsupported
from steadybench.models.architecture import Architecture
from steadybench.models.lookalikes import require_sizes_as_meant
from steadybench.models.readers.hf_families import FAMILIES
from steadybench.models.readers.hf_layout import Layout
from steadybench.models.readers.hf_support import require_decoder, unsupported
from steadybench.models.readers.hf_weights import open_weights
from steadybench.models.readers.options import Options
from steadybench.models.readers.stored import StoredModel

_SIZES = (
    *("vocab_size", "tie_word_embeddings", "hidden_size", "max_position_embeddings"),
    *("num_attention_heads", "num_hidden_layers"),
)


def architecture(path: Path, values: dict[str, Any]) -> Architecture:
    require_decoder(path, values)
    name, text = _language_model(path, values)
    for key in ("add_cross_attention", "per_layer_config"):
        if text.get(key):
            raise unsupported(path, values, f"`{key}`")
    for key, causal in (("is_causal", True), ("use_bidirectional_attention", False)):
        if Options(path, text).flag(key, causal) != causal:
            setting = f"{key}: {str(not causal).lower()}"
            raise Unsupported(f"{path}: `{setting}` means that the model is not autoregressive.")
    family = FAMILIES[name]
    renamed = {ours: text[key] for key, ours in family.synonyms.items() if key in text}
    return family.build(Options(path, {**family.defaults, **text, **renamed}))


def common_architecture(path: Path, values: dict[str, Any]) -> Architecture | None:
    """For another engine's costs. None where it may run more than our decoder does, or cache in another way."""
    model = architecture(path, values)
    return None if model.latent or values["model_type"] == "gemma3" else model


def read(path: Path, values: dict[str, Any], weight_files: Sequence[Path]) -> StoredModel:
    weights = open_weights(path, values, weight_files)
    model = architecture(path, weights.config)
    layout = Layout(weights, model, Options(path, values).word("model_type"))
    return StoredModel(model, layout.fills(path), weights.notes)


def require_as_meant(path: Path, values: dict[str, Any]) -> None:
    """Without weights, a size under a mistaken key would take its default in silence."""
    name, text = _language_model(path, values)
    family = FAMILIES[name]
    sizes = {family.synonyms.get(key, key) for key in (*_SIZES, *family.sizes)}
    given = {family.synonyms.get(key, key) for key in text}
    read = {*sizes, *family.synonyms, *family.defaults}
    require_sizes_as_meant(path, [key for key in text if key not in read], sorted(sizes - given))


def _language_model(path: Path, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Its family and its config. Of a Gemma 3 that also sees images, that is a part."""
    config = Options(path, values)
    name = config.word("model_type")
    if name == "gemma3":
        text = values.get("text_config") or {}
        if not isinstance(text, dict):
            config.fail("`text_config` must be a JSON object.")
        # The head belongs to the whole model, which does not cap its logits.
        head = {"tie_word_embeddings": config.flag("tie_word_embeddings", True)}
        return "gemma3_text", text | head | {"final_logit_softcapping": None}
    if name not in FAMILIES:
        raise unsupported(path, values, f"`model_type: {name}`")
    return name, values
