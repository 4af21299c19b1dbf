"""What a model's GGUF files hold. ggml's own reader lists it, since that knows every type that the library runs."""

from __future__ import annotations

import ctypes
import os
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.models.engines.llama_cpp.library import api, logged, type_bytes, type_name, unbound

EMBEDDING, HEAD = "token_embd.weight", "output.weight"
# The struct codes of GGUF's types of value, by their numbers. 8 is text, and 9 a list.
_CODES, _TEXT = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True)), 8


@dataclass(frozen=True)
class Tensor:
    path: Path
    offset: int
    bytes: int
    type: int

    @property
    def values(self) -> int:
        return round(self.bytes / type_bytes(self.type))


class _ReadOptions(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("context", c_void_p))


def _each(file: int, what: str) -> Iterator[Any]:
    """For each key or tensor, a function that asks ggml about it."""
    for index in range(unbound(f"gguf_get_n_{what}", c_int64, c_void_p)(file)):
        yield lambda name, kind, at=index: unbound(f"gguf_get_{name}", kind, c_void_p, c_int64)(file, at)


def _value(ask: Any) -> Any:
    kind = ask("kv_type", c_int)
    if kind == _TEXT:
        return ask("val_str", c_char_p).decode(errors="replace")
    if kind not in _CODES:
        return ()
    return struct.unpack(
        _CODES[kind], ctypes.string_at(ask("val_data", c_void_p), struct.calcsize(_CODES[kind]))
    )[0]


class Stored:
    def __init__(self, files: Sequence[Path]) -> None:
        self.metadata: dict[str, Any] = {}  # a list is there, but left empty
        self.tensors: dict[str, Tensor] = {}
        for path in files:
            self._read(path)
        self.family: str = self.metadata["general.architecture"]
        # Without the tables of rotary frequencies, which nobody trained.
        self.weights = {name: each for name, each in self.tensors.items() if not name.startswith("rope_")}
        self.shares: Counter[str] = Counter()  # how many values each type holds
        for each in self.weights.values():
            self.shares[type_name(each.type).upper()] += each.values

    def _read(self, path: Path) -> None:
        with logged() as log:
            read = unbound("gguf_init_from_file", c_void_p, c_char_p, _ReadOptions)
            file = read(os.fsencode(path), _ReadOptions(True, None))
        if not file:
            raise BenchmarkError(f"{path}: llama.cpp refuses it ({log.cause}). Download or convert it again.")
        try:
            for ask in _each(file, "kv"):
                self.metadata.setdefault(ask("key", c_char_p).decode(errors="replace"), _value(ask))
            start = unbound("gguf_get_data_offset", c_size_t, c_void_p)(file)
            for ask in _each(file, "tensors"):
                place = (start + ask("tensor_offset", c_size_t), ask("tensor_size", c_size_t))
                name = ask("tensor_name", c_char_p).decode(errors="replace")
                self.tensors[name] = Tensor(path, *place, ask("tensor_type", c_int))
        finally:
            unbound("gguf_free", None, c_void_p)(file)

    def own(self, key: str, default: Any = None) -> Any:
        """A setting of the architecture."""
        return self.metadata.get(f"{self.family}.{key}", default)

    @property
    def lookup_bytes(self) -> int:
        tables = [
            "position_embd.weight",
            "per_layer_token_embd.weight",
            *[EMBEDDING] * (HEAD in self.tensors),
        ]
        return sum(self.tensors[name].bytes for name in tables if name in self.tensors)

    @property
    def main_type(self) -> str:
        """Of the blocks: in a small model, the embedding may hold more values."""
        inside: Counter[str] = Counter()
        for name, each in self.weights.items():
            inside[type_name(each.type).upper()] += each.values * name.startswith("blk.")
        return inside.most_common(1)[0][0]

    @property
    def format(self) -> str:
        """The name that the file gives itself, if its tensors bear that out."""
        names = {
            number: name for name, number in vars(api()).items() if name.startswith("LLAMA_FTYPE_MOSTLY_")
        }
        label = names.get(self.metadata.get("general.file_type"), "").removeprefix("LLAMA_FTYPE_MOSTLY_")
        # Mixes are named after a type: Q4_K_M has Q4_K, and IQ3_M has IQ3_S.
        stem = label.partition("_")[0] if label.startswith("IQ") else label[:4]
        return label if label and any(kind.startswith(stem) for kind in self.shares) else self.main_type
