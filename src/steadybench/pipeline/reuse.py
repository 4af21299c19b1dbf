"""Which stored rounds a run may count as its own, and why it must measure the others again."""

import contextlib
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.environment import machine
from steadybench.measure.tpu import count_tpus
from steadybench.records.environment import Environment, Hardware
from steadybench.records.index import Index, Round
from steadybench.records.store import read_records, stored_suites
from steadybench.runner.states import States

_AUTOMATIC_NAME = r"(cpu|cuda:\d+|tpu:\d+)(-\d+t)?"


@dataclass(frozen=True)
class Missing:
    rounds: Sequence[int]
    generation: int
    reason: str | None = None  # why stored rounds of this very key do not count


def stale_rounds(index: Index, states: States) -> Iterator[tuple[str, Round, str]]:
    """(key, round, cause) where something that was used has changed. One such round takes its generation along."""
    causes: dict[int, str | None] = {}
    for key in index:
        found = {}
        for each in index.rounds(key):
            if id(each.used) not in causes:
                causes[id(each.used)] = states.change(each.used)
            if cause := causes[id(each.used)]:
                found[each.hardware, each.generation] = cause
        for each in index.rounds(key) if found else ():
            if cause := found.get((each.hardware, each.generation)):
                yield key, each, cause


@dataclass(frozen=True)
class Site:
    """Where a device's jobs would run."""

    device: Device
    here: Environment | None = None  # None on a cluster, or for a device that this machine lacks

    @staticmethod
    def local(device: Device) -> "Site":
        with contextlib.suppress(BenchmarkError):
            if device.kind != "tpu" or count_tpus():
                return Site(device, machine(device))
        return Site(device)

    def _has_processor(self, other: Hardware) -> bool:
        own = self.here.hardware if self.here else None
        # Only a worker can tell a TPU's name.
        return bool(
            own
            and own.cpu == other.cpu
            and (self.device.kind == "tpu" or own.accelerator == other.accelerator)
        )

    def own(self, stored: Sequence[Round]) -> Sequence[Round]:
        """Those that a run here could replace."""
        if not (self.here and (hardware := self.here.hardware)):
            return stored
        return [
            each
            for each in stored
            if not (other := each.environment.hardware)
            or (self._has_processor(other) and other.threads == hardware.threads)
        ]

    def missing(self, index: Index, key: str, count: int, forced: bool) -> Missing:
        ever, own = index.ever(key), self.own(index.rounds(key))
        everything, latest = range(1, count + 1), ever[-1].generation if ever else 0
        if forced or (not own and (self.own(ever) or not ever)):
            return Missing(everything, latest + bool(ever))
        if self.here and (hardware := self.here.hardware):
            if not own:
                return Missing(everything, latest, f"hardware {ever[-1].hardware} -> {hardware.label}")
            cores = next(filter(None, (each.environment.cores for each in reversed(own))), self.here.cores)
            if cores != self.here.cores:
                return Missing(everything, latest + 1, f"cores {cores} -> {self.here.cores}")
        generation = own[-1].generation
        by_number = {
            each.number: each for each in own if each.generation == generation and each.number <= count
        }
        if any(each.settled and each.status == "skipped" for each in by_number.values()):
            return Missing((), generation)
        return Missing([n for n in everything if n not in by_number or not by_number[n].settled], generation)

    def other_owner(self, results: Path) -> str | None:
        """The hardware that a name of the user's choosing stands for, if its records are all from elsewhere."""
        owner = None
        for suite in () if re.fullmatch(_AUTOMATIC_NAME, self.device.name) else stored_suites(results):
            for _, record in read_records(results, suite):
                if record.device["name"] == self.device.name and (other := record.environment.hardware):
                    if self._has_processor(other) or record.environment.host == platform.node():
                        return None
                    owner = other.label
        return owner
