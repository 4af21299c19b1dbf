"""Which stored rounds stand for each key."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadybench.records.store import FAILURES, Record


@dataclass(frozen=True, slots=True)
class Entry:
    """One round of one point."""

    file: str
    round: int
    measured_at: str
    result: dict[str, Any]
    environment: dict[str, Any]
    probes: list[dict[str, float]]

    @property
    def status(self) -> str:
        return self.result["status"]

    @property
    def hardware(self) -> str:
        hardware = self.environment.get("hardware")
        if not hardware:
            return ""
        threads = hardware.get("threads")
        host = f"{hardware.get('cpu')}, {threads} thread{'' if threads == 1 else 's'}"
        return f"{hardware['accelerator']} on {host}" if hardware.get("accelerator") else host

    @property
    def settled(self) -> bool:
        """Whether another run could change nothing."""
        return self.status not in FAILURES and not self.result["retry"]


class Index:
    def __init__(
        self, records: Iterable[tuple[Path, Record]], keys: Container[str], samples: bool = True
    ) -> None:
        """Keeps the entries for `keys` alone, and without `samples` only their outcome."""
        self._entries: dict[tuple[str, int], list[Entry]] = defaultdict(list)
        for path, record in records:
            for point in record.points:
                if point["key"] in keys:
                    result = point["result"]
                    kept = (
                        result if samples else {name: result[name] for name in ("status", "notes", "retry")}
                    )
                    entry = Entry(
                        path.name, record.round, point["measured_at"], kept, record.environment, record.probes
                    )
                    self._entries[point["key"], record.round].append(entry)
        for entries in self._entries.values():
            entries.sort(key=lambda entry: entry.measured_at)

    def newest(self, key: str, round_number: int) -> Entry | None:
        entries = self._entries.get((key, round_number))
        return entries[-1] if entries else None

    def standing(self, key: str, rounds: int) -> list[Entry]:
        """For each round, the newest entry, and the newest from each other hardware if that succeeded."""
        standing = []
        for number in range(1, rounds + 1):
            entries = self._entries.get((key, number), [])
            by_hardware = {entry.hardware: entry for entry in entries}
            standing += [
                entry for entry in by_hardware.values() if entry.status == "ok" or entry is entries[-1]
            ]
        return standing
