"""The rows that a table should have: all that the merge needs to know of the config."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadybench.files.hashing import digest
from steadybench.records.index import Index
from steadybench.records.store import read_records


@dataclass
class Wanted:
    key: str
    params: dict[str, Any]
    mode: str
    cells: dict[str, Any]  # known before measuring
    rounds: int
    needs: list[str]  # keys of the load points
    outcome: tuple[str, str] | None


@dataclass
class Selection:
    """`wanted` holds the suite's rows under its name, and those it draws on under theirs."""

    suite: str
    wanted: dict[str, list[Wanted]]
    code: str  # hash of the merging code

    def to_json(self) -> dict[str, Any]:
        wanted = {name: list(map(vars, rows)) for name, rows in self.wanted.items()}
        return {"suite": self.suite, "wanted": wanted, "code": self.code}

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.to_json())

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Selection":
        wanted = {name: [Wanted(**row) for row in rows] for name, rows in data["wanted"].items()}
        return Selection(data["suite"], wanted, data["code"])

    def read_indexes(self, results: Path) -> dict[str, Index]:
        return {
            name: Index(read_records(results, name), {row.key for row in rows})
            for name, rows in self.wanted.items()
        }

    def _files(self, indexes: dict[str, Index]) -> Iterator[str]:
        for name, rows in self.wanted.items():
            yield from (entry.file for row in rows for entry in indexes[name].standing(row.key, row.rounds))

    def state(self, indexes: dict[str, Index]) -> str:
        """Changes exactly when the table would: records never change, so their names stand for them."""
        return digest([self.digest, sorted(set(self._files(indexes)))])


def merged_file(results: Path, suite: str) -> Path:
    return results / "work" / f"{suite}.merged.json"


def read_merged(results: Path, suite: str) -> dict[str, Any]:
    """What the suite's last merge noted about its table; empty if there was none."""
    try:
        return dict(json.loads(merged_file(results, suite).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
