"""The dimensions that decide what a model takes, for any checkpoint: read where they can be, else guessed."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from steadybench.models.architecture import DTYPE_BYTES, Architecture, parameter_count, weight_shapes
from steadybench.models.costs import active_parameter_count
from steadybench.models.engines.limits import max_context, positive, text_part
from steadybench.plugin.kinds import Source

_USUAL_VOCABULARY, _USUAL_HEAD_SIZE, _WIDTH_PER_BLOCK = 50_000, 64, 128
_MOST = 1 << 24  # of any dimension, so that an absurd one overflows nothing here
_LEAST_STORED_BYTES = 0.6  # of a parameter in a ready-made file
_GGUF_NAMES = {
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "max_position_embeddings": "context_length",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
}


@dataclass(frozen=True)
class Size:
    parameters: int
    active: int  # those that one token uses
    largest: int  # values in one weight
    tables: int  # values in the embedding and the head
    vocab_size: int
    dim: int
    hidden_dim: int  # of all the MLPs that a token goes through in one block
    n_heads: int
    head_size: int
    windows: tuple[tuple[int | None, int], ...]  # each with its number of blocks
    cache_width: int  # values for one token in one block
    expanded_cache_width: int  # the same, where MLA's keys and values are kept in place of its latent
    max_context: float = math.inf
    file_bytes: int = 0

    @property
    def blocks(self) -> int:
        return sum(count for _, count in self.windows)

    def keys(self, context: int, windowed: bool = True) -> int:
        """The tokens that a sequence keeps, summed over the blocks."""
        return sum(count * min(context, (windowed and window) or context) for window, count in self.windows)

    @staticmethod
    def of(model: Architecture) -> Size:
        experts, latent, width = model.experts, model.latent, model.cache_values_per_token // model.num_blocks
        routed = (
            experts.chosen * (experts.hidden_dim or model.hidden_dim) + experts.shared_dim if experts else 0
        )
        return Size(
            parameter_count(model),
            active_parameter_count(model),
            max(map(math.prod, weight_shapes(model).values())),
            model.vocab_size * model.dim * (1 if model.tied_head else 2),
            model.vocab_size,
            model.dim,
            max(routed, model.hidden_dim) if not experts or experts.dense_blocks else routed,
            model.n_heads,
            model.head_size,
            tuple(Counter(model.windows).items()),
            width,
            model.n_heads * (model.head_size + latent.rope_dim + model.value_size) if latent else width,
            model.max_context,
        )


def _outline(config: Mapping[str, Any], parameters: int) -> Size:
    """As a plain transformer, by the usual keys. What they leave open follows from `parameters`, if known."""

    def stated(*names: str) -> int | None:
        found = positive(*map(text.get, names))
        return found and min(found, _MOST)

    text = text_part(config)
    dim = stated("hidden_size", "n_embd", "d_model") or 1 + round(
        (parameters * _WIDTH_PER_BLOCK / 12) ** (1 / 3)
    )
    blocks = stated("num_hidden_layers", "n_layer", "n_layers", "num_layers") or 1 + dim // _WIDTH_PER_BLOCK
    heads = stated("num_attention_heads", "n_head", "n_heads") or 1 + dim // _USUAL_HEAD_SIZE
    head_size = stated("head_dim") or max(dim // heads, 1)
    width = 2 * head_size * (stated("num_key_value_heads") or (1 if text.get("multi_query") else heads))
    vocab_size = stated("vocab_size") or _USUAL_VOCABULARY
    experts = stated("num_local_experts", "num_experts", "n_routed_experts") or 1
    chosen = min(stated("num_experts_per_tok") or experts, experts)
    hidden = stated("moe_intermediate_size", "intermediate_size", "ffn_dim", "n_inner") or 4 * dim
    tables = vocab_size * dim * (1 if text.get("tie_word_embeddings") else 2)
    shared, mlp = tables + blocks * dim * (2 * heads * head_size + width), blocks * 3 * dim * hidden
    parameters = parameters or shared + experts * mlp
    active = round(parameters * (shared + chosen * mlp) / (shared + experts * mlp))
    largest = max(vocab_size * dim, 2 * experts * dim * hidden)
    counts = parameters, active, min(largest, parameters), min(tables, parameters)
    widths = vocab_size, dim, chosen * hidden, heads, head_size
    return Size(*counts, *widths, ((None, blocks),), width, width, max_context(config) or math.inf)


def _of_gguf(source: Source) -> Size:
    from steadybench.models.readers.gguf_header import read_gguf_header

    headers = list(map(read_gguf_header, source.weight_files))
    shapes = {name: each.shape for header in headers for name, each in header.tensors.items()}
    metadata = headers[0].metadata
    config = {
        ours: metadata.get(f"{metadata['general.architecture']}.{key}") for ours, key in _GGUF_NAMES.items()
    }
    config["vocab_size"] = shapes.get("token_embd.weight", (None,))[0]
    config["tie_word_embeddings"] = "output.weight" not in shapes
    return _outline(config, sum(map(math.prod, shapes.values())))


def _read(source: Source, file_bytes: int) -> Size:
    from steadybench.models.readers import formats, huggingface  # they import NumPy

    with contextlib.suppress(Exception):  # if something is wrong with it, its worker says what
        if source.format == "gguf":
            return _of_gguf(source)
        if source.reader:
            return Size.of(formats.read_architecture(source))
        plain = {key: value for key, value in source.config.items() if key != "quantization_config"}
        return Size.of(huggingface.architecture(source.config_path, plain))
    if source.ready_made:
        has_sizes = positive(*map(text_part(source.config).get, ("hidden_size", "n_embd", "d_model")))
        return _outline(source.config, 0 if has_sizes else round(file_bytes / _LEAST_STORED_BYTES))
    stored = str(source.config.get("dtype") or source.config.get("torch_dtype"))
    return _outline(source.config, file_bytes // DTYPE_BYTES.get(stored, DTYPE_BYTES["bfloat16"]))


@functools.lru_cache(maxsize=4096)
def _remembered(source: str, file_bytes: int) -> Size:
    return replace(_read(Source.from_json(json.loads(source)), file_bytes), file_bytes=file_bytes)


def size_of(source: Source, files: Iterable[str] = ()) -> Size:
    """`files` stand for the weights of a model that does not say which they are."""
    file_bytes = 0
    for path in source.weight_files or files:
        with contextlib.suppress(OSError):
            file_bytes += os.path.getsize(path)
    return _remembered(json.dumps(replace(source, converted=None).to_json()), file_bytes)
