"""What a sweep needs of a base config, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.suite import Json
from steadybench.models.architecture import Architecture
from steadybench.plugin.kinds import Format

# Stands in messages for a config's path. A worker gets the config itself, so there is no file.
ORIGIN = Path("architectures")
_NO_VALUE = "?"


@dataclass(frozen=True)
class Built:
    config: dict[str, Any]
    adjusted: dict[str, Any]  # what was set so that the changes fit
    model: Architecture | None  # None: our own decoder lacks it, so only a worker can build it


class Base(ABC):
    format: Format
    values: dict[str, Any]

    @abstractmethod
    def own_key(self, key: str) -> str:
        """The same for two keys that set one thing."""

    @abstractmethod
    def known_keys(self) -> Iterable[str]:
        """Among which to look for what a misspelt key meant."""

    @abstractmethod
    def build(self, changes: Json) -> Built:
        """A BenchmarkError says why there is no such model."""

    def advice(self, key: str) -> str | None:
        """What would give effect to a key that has none."""
        return None

    def reads(self, key: str, changes: Json, built: Built) -> bool:
        """Whether the key has a say in that model: only then is nonsense in its place noticed."""
        try:
            return self.build({**changes, key: _NO_VALUE}).model != built.model
        except BenchmarkError:
            return True

    def _differing(self, values: Json) -> dict[str, Any]:
        return {key: value for key, value in values.items() if value != self.values.get(key)}


def cause_of(error: BenchmarkError) -> str:
    return str(error).removeprefix(f"{ORIGIN}: ")
