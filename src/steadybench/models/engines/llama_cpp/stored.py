"""What a model's GGUF files hold."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadybench.errors import Unsupported
from steadybench.models.engines.llama_cpp.library import api, type_bytes, type_name
from steadybench.models.readers.gguf_header import read_gguf_header

EMBEDDING, HEAD = "token_embd.weight", "output.weight"
_LABEL = "LLAMA_FTYPE_MOSTLY_"


@dataclass(frozen=True)
class Tensor:
    path: Path
    offset: int
    values: int
    type: int

    @property
    def bytes(self) -> int:
        return round(self.values * type_bytes(self.type))


class Stored:
    """For files that llama.cpp has accepted."""

    def __init__(self, files: Sequence[Path]) -> None:
        headers = {path: read_gguf_header(path) for path in files}
        self.metadata = headers[files[0]].metadata
        self.family: str = self.metadata["general.architecture"]
        self.tensors = {
            name: Tensor(path, each.offset, math.prod(each.shape), each.type)
            for path, header in headers.items()
            for name, each in header.tensors.items()
        }
        # Without the tables of rotary frequencies, which nobody trained.
        self.weights = {name: each for name, each in self.tensors.items() if not name.startswith("rope_")}
        self.shares: Counter[str] = Counter()  # how many values each type holds
        for each in self.weights.values():
            self.shares[type_name(each.type).upper()] += each.values

    def require_float32_vectors(self) -> None:
        """llama.cpp loads others, and then aborts in the first call."""
        for name, each in self.weights.items():
            if name.endswith(("norm.weight", ".bias")) and (kind := type_name(each.type).upper()) != "F32":
                raise Unsupported(
                    f"{each.path}: its {name} is {kind}, and llama.cpp needs norms and biases in F32. "
                    "Write the file again with those in F32."
                )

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
    def label(self) -> str:
        """The format that the file says it has, if any."""
        names = {each: name for name, each in vars(api()).items() if name.startswith(_LABEL)}
        return names.get(self.metadata.get("general.file_type"), "").removeprefix(_LABEL)

    @property
    def format(self) -> str:
        """The label, if the tensors bear it out."""
        label = self.label
        # Mixes are named after a type: Q4_K_M has Q4_K, and IQ3_M has IQ3_S.
        stem = label.partition("_")[0] if label.startswith("IQ") else label[:4]
        return label if label and any(kind.startswith(stem) for kind in self.shares) else self.main_type

    @property
    def notes(self) -> list[str]:
        if not self.label or self.label.startswith(self.main_type):
            return []
        shares = [(kind, count / self.shares.total()) for kind, count in self.shares.most_common()]
        mix = ", ".join(f"{share:.0%} {kind}" for kind, share in shares if share >= 0.01)
        return [f"this {self.label} holds {mix}"]
