"""Rounds that a forced run has begun to replace: `results/records/<suite>/<run>.retired`.

It is written before the run's first job, so they stay out of the tables however far that run gets.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from steadybench.errors import warn
from steadybench.files.atomic import write_atomically
from steadybench.records.store import decoded, encoded

SUFFIX = ".retired"
Aside = Mapping[str, Collection[str]]  # for a record's name without its suffix, keys of its points


def retire(results: Path, suite: str, run: str, rounds: Aside) -> None:
    write_atomically(results / "records" / suite / f"{run}{SUFFIX}", encoded(rounds))


def retired(results: Path, suite: str) -> Aside:
    found: dict[str, set[str]] = defaultdict(set)
    for path in (results / "records" / suite).glob(f"[!.]*{SUFFIX}"):
        try:
            for record, keys in decoded(path.read_bytes(), dict[str, list[str]]).items():
                found[record].update(keys)
        except (OSError, ValueError) as error:
            warn(
                f"{path}: cannot be used ({error}), so results from before a forced run may stand. Run with -F."
            )
    return found
