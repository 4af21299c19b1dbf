"""PEFT's LoRA and DoRA adapters, merged into their base's tensors as those are read."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.models.readers.options import Options
from steadybench.models.readers.stored import StoredArray, same_values

_PART = re.compile(
    r"(?P<module>.+)\.lora_(?P<part>(embedding_)?[AB]|B\.bias|magnitude_vector)(\.default)?(\.weight)?"
)
_WRAPPING = ("model", "transformer", "base_layer", "modules_to_save", "original_module")
# Their blocks store [in, out]. PEFT too goes by the layer, whatever `fan_in_fan_out` says.
_TRANSPOSED_FAMILIES = ("gpt2", "gpt-sw3", "openai-gpt", "imagegpt")


@dataclass(frozen=True)
class Merged(StoredArray):
    """A stored array plus `scale * left @ right`. With DoRA, each output is then given its `magnitude`."""

    left: StoredArray
    right: StoredArray | None  # None for a bias
    scale: float
    transposed: bool = False  # the array is [in, out]
    magnitude: StoredArray | None = None

    def row_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        if self.magnitude is None:
            yield from self._sums()
            return
        squares = [
            np.square(rows, dtype=np.float64).sum(int(not self.transposed)) for _, rows in self._sums()
        ]
        lengths = np.sqrt(np.sum(squares, axis=0) if self.transposed else np.concatenate(squares))
        factors = (self.magnitude.read() / lengths).astype(np.float32)
        for first, rows in self._sums():
            yield first, rows * (factors if self.transposed else factors[first : first + len(rows), None])

    def _sums(self) -> Iterator[tuple[int, np.ndarray]]:
        left = np.float32(self.scale) * self.left.read()
        right = self.right.read() if self.right else None
        if self.transposed and right is not None:
            left, right = right.T, left.T
        for first, rows in super().row_blocks():
            update = left[first : first + len(rows)]
            yield first, rows.astype(np.float32) + (update if right is None else update @ right)


def _place(name: str) -> str:
    """A name as both a file and a running model have it: they differ in the parts that only wrap."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPING)


class Adapter:
    def __init__(
        self, path: Path, settings: dict[str, Any], arrays: Mapping[str, StoredArray], family: str
    ) -> None:
        self.path, self.family = path, family
        self.settings = Options(path.with_name("adapter_config.json"), settings)
        self.parts: dict[str, dict[str, StoredArray]] = defaultdict(dict)  # by module
        self.whole: dict[str, StoredArray] = {}  # trained in full
        for stored_name, array in arrays.items():
            name = stored_name.removeprefix("base_model.model.")
            if match := _PART.fullmatch(name):
                self.parts[match["module"]][match["part"]] = array
            else:
                self.whole[name] = array
        if not arrays:
            raise BenchmarkError(f"{path}: it holds no weights, so the fine-tuning is lost. Save it again.")

    def merged(
        self, base: Mapping[str, StoredArray], ends: tuple[str, str] | None, is_tied: bool
    ) -> tuple[dict[str, StoredArray], list[str]]:
        """The model's tensors, and notes. `ends` names the embedding and the head."""
        arrays, tied = dict(base), ends if ends and is_tied else ()
        arrays |= dict.fromkeys(tied, base[tied[0]]) if tied else {}
        names = {_place(name): name for name in arrays}
        # A module in `modules_to_save` is a copy, and so no longer shares a tied weight.
        copies = tuple(f"{module}.weight" for module in ("modules_to_save", *self._listed("modules_to_save")))
        for name, array in sorted(self.whole.items(), key=lambda item: item[0].endswith(copies)):
            target = self._target(names, name)
            own = arrays[target].shape
            self._expect(array, (*array.shape[:1], *own[1:]) if ends and target in ends else own)
            arrays |= dict.fromkeys(tied if target in tied and not name.endswith(copies) else [target], array)
        for module, parts in self.parts.items():
            target = self._target(names, f"{module}.weight")
            arrays[target] = self._matrix(module, parts, arrays[target], target in (ends or ()))
            if bias := parts.get("B.bias"):
                target = self._target(names, f"{module}.bias")
                self._expect(bias, arrays[target].shape)
                arrays[target] = Merged(
                    **vars(arrays[target]), left=bias, right=None, scale=self._scale(module)[1]
                )
        if tied and same_values(arrays[tied[0]], arrays[tied[1]]) and tied[1] not in base:
            del arrays[tied[1]]
        return arrays, self._left_out(base)

    def _matrix(
        self, module: str, parts: Mapping[str, StoredArray], base: StoredArray, is_end: bool
    ) -> Merged:
        kind = "embedding_" if "embedding_A" in parts or "embedding_B" in parts else ""
        is_dora = self.settings.flag("use_dora", False)
        for part in (f"{kind}A", f"{kind}B", *["magnitude_vector"] * is_dora):
            if part not in parts:
                raise BenchmarkError(f"{self.path}: {module}.lora_{part} is missing. Save the adapter again.")
        if "magnitude_vector" in parts and not is_dora:
            self.settings.fail(f"`use_dora` is not set, but {module} has DoRA's weights. Restore the config.")
        if len(base.shape) != 2:
            raise self._not_merged(f"{module} is not a matrix")
        transposed = bool(kind) or (self.family in _TRANSPOSED_FAMILIES and not is_end)
        outputs, inputs = base.shape[::-1] if transposed else base.shape
        rank, scale = self._scale(module)
        return Merged(
            **vars(base.expect(base.shape)),
            left=self._expect(parts[f"{kind}B"], (outputs, rank)),
            right=self._expect(parts[f"{kind}A"], (rank, inputs)),
            scale=scale,
            transposed=transposed,
            magnitude=self._expect(parts["magnitude_vector"], (outputs,)) if is_dora else None,
        )

    def _scale(self, module: str) -> tuple[int, float]:
        """(rank, the factor on the update)."""
        values = dict(self.settings.values)
        for key, name in (("r", "rank_pattern"), ("lora_alpha", "alpha_pattern")):
            try:
                patterns = (values.get(name) or {}).items()
                fitting = [
                    value for pattern, value in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module)
                ]
            except (AttributeError, re.error):
                self.settings.fail(f"`{name}` must map regular expressions to numbers. Restore the config.")
            values |= {key: fitting[0]} if fitting else {}
        own = Options(self.settings.path, values)
        rank = own.integer("r", 8)
        return rank, own.number("lora_alpha", 8) / (rank**0.5 if own.flag("use_rslora", False) else rank)

    def _listed(self, key: str) -> list[str]:
        value = self.settings.values.get(key)
        return list(map(str, value)) if isinstance(value, list) else []

    def _left_out(self, base: Mapping[str, StoredArray]) -> list[str]:
        """A base with more blocks than the adapter's own fits it in every shape."""
        if any(
            self.settings.values.get(key) not in (None, [])
            for key in ("layers_to_transform", "exclude_modules")
        ):
            return []
        done = {_place(f"{module}.weight") for module in self.parts} | set(map(_place, self.whole))
        targets = tuple(f".{module}.weight" for module in self._listed("target_modules"))
        left = [name for name in base if f".{name}".endswith(targets) and _place(name) not in done]
        if not left:
            return []
        return [
            f"the adapter has nothing for {len(left)} of its targets, such as {left[0]}: is this its base?"
        ]

    def _target(self, names: Mapping[str, str], name: str) -> str:
        if _place(name) not in names:
            raise self._not_merged(f"{name} has no counterpart in the base model's files")
        return names[_place(name)]

    def _expect(self, array: StoredArray, shape: tuple[int, ...]) -> StoredArray:
        if array.shape != shape:
            raise BenchmarkError(
                f"{self.path}: {array.name} has shape {list(array.shape)}, but its config and base model imply "
                f"{list(shape)}. Check `base_model_name_or_path` and `r`."
            )
        return array.expect(shape)

    def _not_merged(self, cause: str) -> Unsupported:
        return Unsupported(
            f"{self.path}: {cause}, so it cannot be merged. Check `base_model_name_or_path`, "
            "or merge it with PEFT and save that model."
        )
