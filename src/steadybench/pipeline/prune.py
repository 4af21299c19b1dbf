"""Finds the stored files that a config no longer uses."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from steadybench import __version__
from steadybench.errors import BenchmarkError, warn
from steadybench.files.hashing import digest
from steadybench.measure import products
from steadybench.measure.devices import KINDS, Device
from steadybench.measure.suite import Json, Point
from steadybench.pipeline.assignments import Assignment, Assignments
from steadybench.pipeline.registry import LOAD, SUITES, enabled_suites
from steadybench.pipeline.reuse import Site
from steadybench.plugin.kinds import Backend, Engine, Format, Suite
from steadybench.plugin.registry import installed
from steadybench.records.index import Index
from steadybench.records.record import FORMAT, Record, StoredPoint
from steadybench.records.store import read_records
from steadybench.runner.products import lacking

# What differs between two environments. A run in the wrong one must not cost the records of the right one.
_OF_THE_ENVIRONMENT = ("python", "libraries", "variables", "code")


def _planned(config: Json, results: Path) -> list[Assignment]:
    kinds: tuple[Any, ...] = (Suite, Engine, Format, Backend)
    if broken := [name for kind in kinds for name in installed(kind).broken]:
        raise BenchmarkError(
            f"the plug-in {min(broken)} is broken, so its records would seem unused. Mend it first."
        )
    asked = Assignments(config, results)
    found = [each for suite in enabled_suites(config) for each in asked.of(suite)]
    return [*found, *(each.needs for each in found if each.needs)]


def _used_keys(found: Sequence[Assignment], results: Path) -> set[str]:
    used = {key for each in found for key in each.keys}
    for suite in {
        each.subject.suite for each in found if each.subject.pacing
    }:  # ratios rest on former pacers too
        index = Index(read_records(results, suite), used, with_results=False)
        standing = (
            stored for each in found for key in each.keys for stored in index.standing(key, each.rounds)
        )
        used |= index.former_pacers(standing, used).keys()
    return used


def _settings(basis: Json) -> str:
    return digest({name: value for name, value in basis.items() if name not in _OF_THE_ENVIRONMENT})


def _release(version: str | None) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", version or "")[:3]))


def _is_out_of_reach(file: str) -> bool:
    """Rather than gone: behind a link that leads nowhere, as to a disk that is not mounted, or a closed folder."""
    last = next(filter(os.path.lexists, (Path(file), *Path(file).parents)), Path())
    return not os.access(last, os.R_OK)


class _Doubts:
    """Why a record of one suite might be in use after all, though none of today's keys is in it."""

    def __init__(
        self, suite: str, planned: Sequence[Assignment], measured: set[str], devices: Sequence[Device]
    ) -> None:
        """`measured` are the keys that have a success."""
        self._naming = naming = SUITES[suite].naming if suite in SUITES else ()
        self._devices = {device.name for device in devices}
        self._unplanned: list[
            tuple[Json, Point | None, str]
        ] = []  # cells, the point if not all, and the cause
        self._unmeasured: set[str] = set()  # settings, and first names
        self._measured: set[str] = set()  # whole names
        for each in planned:
            points, first, whole = each.subject.points, *self._names(each.subject.columns, each.device.name)
            if not measured.isdisjoint(each.keys):
                self._measured.add(whole)
            elif not all(point.outcome for point in points):
                self._unmeasured |= {_settings(each.basis), first}
            is_whole = all(point.outcome for point in points)
            for point in points[:1] if is_whole else points:
                if point.outcome:
                    cells = {name: value for name, value in each.subject.columns.items() if name in naming}
                    self._unplanned.append(
                        (
                            cells,
                            None if is_whole else point,
                            point.outcome[1],
                        )
                    )

    def _names(self, cells: Json, device: str) -> list[str]:
        """Of the input, such as a checkpoint, and of the subject that it makes with an engine and a type."""
        return [repr([device, *map(cells.get, names)]) for names in (self._naming[:1], self._naming)]

    def about(self, record: Record) -> str | None:
        if _release(record.steadybench) > _release(__version__):
            return f"they are of the later release {record.steadybench}"
        if file := next(filter(_is_out_of_reach, record.files), None):
            return f"{file} cannot be reached just now"
        for cells, point, cause in self._unplanned:
            if any(_is_of(stored, cells, point) for stored in record.points):
                return f"it cannot be planned just now ({cause})"
        if _settings(record.basis) in self._unmeasured:
            return "it has not been measured with the present versions and variables"
        # Only a job can tell a new input from a broken one, or from one whose compiler is missing.
        for stored in record.points[:1] if self._naming else ():
            first, whole = self._names(stored.cells, record.device["name"])
            if first in self._unmeasured and whole not in self._measured:
                return "it has changed, and has not been measured with success since"
        kind, index = (record.device.get(name) for name in ("kind", "index"))
        if kind in KINDS and kind != "cpu" and record.device["name"] not in self._devices:
            return (
                None
                if Site.local(Device(kind=kind, index=index or 0)).here
                else "this machine lacks its device"
            )
        return None


def _is_of(stored: StoredPoint, cells: Json, point: Point | None) -> bool:
    """A point without params stands for all of its case."""
    result = stored.result
    same = point is None or (point.case == result.case and point.params in ({}, result.params))
    return same and cells.items() <= stored.cells.items()


def _unused_products(planned: Sequence[Assignment], results: Path) -> Iterator[tuple[Path, str]]:
    """They can be made again, so no doubt keeps one. Nor does having been the base of one that is whole."""
    needed = [product for each in planned for product in each.subject.products]
    used = {Path(each.folder).name for product in needed for each in (product, *lacking(product))}
    for path in sorted(results.glob(f"work/{products.FOLDER}/*")):
        if path.name.partition(".")[0] not in used or path.suffix == ".part":
            yield path, products.name_of(path) or "left by a conversion"


def unused_files(config: Json, results: Path) -> Iterator[tuple[Path, str]]:
    """(path, what it is). A record stays if any of its points is in use, or if that cannot be told."""
    planned = _planned(config, results)
    used, kept = _used_keys(planned, results), dict[tuple[str, str], None]()
    for suite in (*SUITES, LOAD):  # last, as the others say which loads they need
        stored = (point for _, record in read_records(results, suite) for point in record.points)
        measured = {point.key for point in stored if point.result.status == "ok"}
        doubts = _Doubts(
            suite, [each for each in planned if each.subject.suite == suite], measured, config["devices"]
        )
        jobs: dict[str | None, bool] = {}  # whether any of a job's records stays
        for path, record in read_records(results, suite, warning=True):
            stays = record.format != FORMAT or any(point.key in used for point in record.points)
            if not stays and (doubt := doubts.about(record)):
                stays, kept[record.subject, doubt] = True, None
            jobs[record.job] = stays or jobs.get(record.job, False)
            if stays:
                used.update(record.needs)
            else:
                yield path, f"{record.subject} on {record.device['name']}, round {record.round}"
                traces = (results / "traces" / suite).glob(f"{glob.escape(path.stem)}-*")
                yield from ((trace, "its trace") for trace in traces)
        logs = (results / "logs" / suite).glob("*.log")
        yield from ((log, "its log") for log in logs if jobs.get(log.stem) is False)
    for subject, doubt in kept:
        warn(f"the records of {subject} are kept: {doubt}")
    yield from _unused_products(planned, results)
    leftovers = [*results.glob("work/jobs/*.json"), *results.rglob(".*.tmp")]
    yield from ((path, "left by an interrupted run") for path in leftovers)
