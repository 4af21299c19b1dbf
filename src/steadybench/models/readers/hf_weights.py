"""A Hugging Face checkpoint's tensors, as every engine gets them: plainly named, and with any adapter merged."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.models.readers import lora
from steadybench.models.readers.hf_support import ADAPTER_KEY, other_task, quantised, require_decoder
from steadybench.models.readers.safetensors_index import index_safetensors
from steadybench.models.readers.stored import FLOAT_TYPES, StoredArray, same_values

# Saved by old releases of transformers, and recomputed by every later one.
BUFFERS = (".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq", ".causal_mask", ".position_ids")
# What torch.compile, DistributedDataParallel, FSDP and activation checkpointing put into names.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|\b(_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
_PACKED = re.compile(r"weight|qzeros|_blocks$|\.W_q$")  # other whole numbers are tables, such as positions
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out)\.weight$")
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|embeddings?)\.weight$")


@dataclass(frozen=True)
class Weights:
    config: dict[str, Any]  # with the vocabulary and the tying that these tensors have
    arrays: dict[str, StoredArray]
    where: Path  # for messages
    notes: tuple[str, ...] = ()

    def missing(self, names: Sequence[str], unused: Collection[str]) -> BenchmarkError:
        """`unused` may show the cause, such as a prefix."""
        more = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
        module = ".".join(names[0].split(".")[-2:-1])
        alike = min((name for name in unused if module in name.split(".")), default=None)
        if alike and alike.endswith(names[0].removeprefix("model.").removeprefix("transformer.")):
            fix = f"The file has {alike}: save the model itself, and not what wraps it."
        elif alike and ".base_layer." in alike:
            fix = f"The file has {alike}: merge the adapter before saving, or save the adapter alone."
        elif task := other_task(self.config):
            fix = f"{task[0].upper()}{task[1:]}."
        else:
            fix = "Check that the config and the weights are of one causal language model."
        return BenchmarkError(f"{self.where}: {names[0]}{more} is missing, though the config needs it. {fix}")


def open_weights(path: Path, config: Mapping[str, Any], files: Sequence[Path]) -> Weights:
    require_decoder(path, config)
    config = dict(config)
    settings = config.pop(ADAPTER_KEY, None)
    base_files = files[:-1] if settings else files
    where = base_files[0] if len(base_files) == 1 else base_files[0].parent
    arrays, notes = _index(base_files), list[str]()
    if settings:
        adapter = lora.Adapter(files[-1], settings, _index(files[-1:]), str(config.get("model_type")))
        ends = _ends(arrays)
        before = arrays[ends[0]].shape if ends else None
        arrays, notes = adapter.merged(arrays, ends, bool(ends and _is_tied(config, arrays, ends)))
        if ends and arrays[ends[0]].shape != before:  # tokens were added for the fine-tuning
            config = _with(config, vocab_size=arrays[ends[0]].shape[0])
    # A head that the config calls tied, but that has its own values, is used, as transformers does.
    if (ends := _ends(arrays)) and not _is_tied(config, arrays, ends):
        config = _with(config, tie_word_embeddings=False)
    return Weights(config, arrays, where, tuple(notes))


def _index(files: Sequence[Path]) -> dict[str, StoredArray]:
    arrays: dict[str, StoredArray] = {}
    for file in files:
        for stored_name, array in index_safetensors(file).items():
            name = _WRAPPERS.sub("", stored_name)
            if array.dtype not in FLOAT_TYPES and (array.dtype.startswith("F") or _PACKED.search(name)):
                raise quantised(file, f"{stored_name} is stored as {array.dtype}")
            if name in arrays and not (name.endswith(BUFFERS) or same_values(arrays[name], array)):
                raise BenchmarkError(
                    f"{file}: {stored_name} is also in {arrays[name].path.name}, with other values. "
                    "Keep the files of one model, saved whole."
                )
            arrays[name] = array
    return arrays


def _ends(arrays: Collection[str]) -> tuple[str, str] | None:
    """The names of the token embedding and of the head, which a tied model may not store."""
    embeddings, heads = ([name for name in arrays if kind.search(name)] for kind in (_EMBEDDING, _HEAD))
    if len(embeddings) != 1 or len(heads) > 1:
        return None
    return embeddings[0], heads[0] if heads else "lm_head.weight"


def _is_tied(config: Mapping[str, Any], arrays: Mapping[str, StoredArray], ends: tuple[str, str]) -> bool:
    embedding, head = ends
    return config.get("tie_word_embeddings") is not False and same_values(
        arrays[embedding], arrays.get(head, arrays[embedding])
    )


def _with(config: dict[str, Any], **changes: Any) -> dict[str, Any]:
    text = config.get("text_config")
    return config | changes | ({"text_config": text | changes} if isinstance(text, dict) else {})
