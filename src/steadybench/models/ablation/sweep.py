"""Every combination of `architectures.vary`, as a config to time or the reason why there is none."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.suite import Json
from steadybench.models import costs, lookalikes
from steadybench.models.ablation.base import ORIGIN, Base, Built, cause_of
from steadybench.models.ablation.columns import ADJUSTED, MISS, SIZES, TARGET
from steadybench.models.ablation.huggingface import OF_NO_MODEL
from steadybench.models.ablation.matching import FAR, matched
from steadybench.models.ablation.reading import read_base
from steadybench.models.ablation.settings import Choice
from steadybench.models.architecture import Architecture, parameter_count
from steadybench.models.weight_files import some
from steadybench.plugin.kinds import Source
from steadybench.records.varied import VARIED

BASE_NAME = "base"  # where nothing is varied
UNCHECKED = "steadybench cannot tell whether the varied keys change this model: compare `params_m`"


def spelt(values: Json) -> str:
    """As in `attention=gqa dim=256`."""
    words = (value if isinstance(value, str) else json.dumps(value) for value in values.values())
    return " ".join(f"{key}={word}" for key, word in zip(values, words, strict=True))


def _quoted(keys: Sequence[str]) -> str:
    return some([f"`{key:.60}`" for key in keys], 10)


@dataclass
class Combination:
    name: str
    columns: dict[str, Any]
    changes: dict[str, Any]
    source: Source | None = None
    problem: str | None = None  # why it is skipped
    model: Architecture | None = None
    idle: list[str] = field(default_factory=list)  # its keys that have no say in it
    notes: list[str] = field(default_factory=list)


def combinations(section: Json) -> list[Combination]:
    """Each is made from the base and its own values alone, so that a new value changes no other."""
    if section["base"] is None:
        raise BenchmarkError("`architectures` needs a `base`: a model's config, or the path of one.")
    return _Sweep(section).combinations()


class _Sweep:
    def __init__(self, section: Json) -> None:
        self._section = section
        self._base: Base = read_base(section["base"])
        self._axes: list[list[Choice]] = section["vary"] or []
        self._keys = list(dict.fromkeys(key for axis in self._axes for each in axis for key in each.changes))
        self._count = costs.active_parameter_count if section["match_active"] else parameter_count
        self._used: set[str] = set()
        self._has_model = False
        # A file has many keys for other uses. One that was typed here was meant to count.
        typed = self._base.values if isinstance(section["base"], dict) else {}
        self._unused_in_base = [
            key for key in typed if key != "model_type" and not OF_NO_MODEL.fullmatch(key)
        ]
        self._require_one_owner()

    def combinations(self) -> list[Combination]:
        found = list(map(self._combination, itertools.product(*self._axes)))
        self._require_effect()
        _skip_repeats(found)
        for each in found:
            if each.idle:
                each.notes.append(f"{_quoted(each.idle)} has no effect on this model")
            if self._unused_in_base:
                each.notes.append(f"in the base, {_quoted(self._unused_in_base)} has no effect on any model")
            if each.notes and not each.problem:
                each.columns["note"] = "; ".join(each.notes)
        return found

    def _require_one_owner(self) -> None:
        section, owners = self._section, dict[str, tuple[int, str]]()
        for place, axis in enumerate(self._axes):
            for choice in axis:
                own_keys = [self._base.own_key(key) for key in choice.changes]
                for key, own in zip(choice.changes, own_keys, strict=True):
                    first_place, first = owners.setdefault(own, (place, key))
                    if first_place != place or (own_keys.count(own) > 1 and first != key):
                        both = (
                            f"`{key}` is set twice"
                            if first == key
                            else f"`{first}` and `{key}` set one thing"
                        )
                        raise BenchmarkError(f"`architectures.vary`: {both}. Keep one.")
        for key in section["match_by"] if section["match_params"] else ():
            if owner := owners.get(self._base.own_key(key)):
                raise BenchmarkError(
                    f"`architectures.match_params` adjusts `{key}`, which would undo the varied `{owner[1]}`. "
                    "Set `match_by` to another of mlp_dim, dim and num_blocks."
                )
        columns = [key for axis in self._axes for key in axis[0].cells]
        across = section["match_params"] if isinstance(section["match_params"], list) else []
        if unknown := [key for key in across if key not in columns]:
            raise BenchmarkError(
                f"`architectures.match_params`: `{unknown[0]}` is not in `vary`. "
                f"Give true, a count such as 25M, or some of: {', '.join(columns)}."
            )

    def _combination(self, choices: Sequence[Choice]) -> Combination:
        cells = {key: value for each in choices for key, value in each.cells.items()}
        changes = {key: value for each in choices for key, value in each.changes.items()}
        columns = {VARIED: ",".join(cells), **cells} if cells else {}
        found = Combination(spelt(cells) or BASE_NAME, columns, changes)
        try:
            self._build(found, choices)
        except _NoTarget:
            raise
        except BenchmarkError as error:
            found.problem = cause_of(error)
        return found

    def _build(self, found: Combination, choices: Sequence[Choice]) -> None:
        base, built = self._base, self._base.build(found.changes)
        found.idle = [key for key in found.changes if not base.reads(key, found.changes, built)]
        changes = {key: value for key, value in found.changes.items() if key not in found.idle}
        self._has_model, self._used = True, self._used | changes.keys()
        self._unused_in_base = [key for key in self._unused_in_base if not self._is_used(key, changes, built)]
        fitted: dict[str, int] = {}
        if self._section["match_params"]:
            fitted = self._match(found, changes, self._target(choices))
        built = base.build(changes | fitted)  # without idle keys, one model has one config, and so one key
        if built.model:
            _require_true_sizes(found.changes, built.model)
        elif changes:
            found.notes.append(UNCHECKED)
        unshown = {key: changes[key] for each in choices for key in each.unshown if key in changes}
        found.columns[ADJUSTED] = spelt(unshown | built.adjusted | fitted)
        found.source = Source(base.format.name, ORIGIN, built.config, (), base.format.reader)
        found.model = built.model

    def _is_used(self, key: str, changes: Json, built: Built) -> bool:
        """Of a key of the base. One that is varied only gives the value to start from."""
        own = self._base.own_key
        return own(key) in map(own, self._keys) or self._base.reads(key, changes, built)

    def _model(self, changes: Json) -> Architecture:
        if (model := self._base.build(changes).model) is None:
            raise BenchmarkError("its parameters cannot be counted beforehand, as `xla` does not run it.")
        return model

    def _target(self, choices: Sequence[Choice]) -> int:
        """It never depends on the other values in `vary`."""
        given = self._section["match_params"]
        if not isinstance(given, bool | list):
            return given
        kept = [each for each in choices if isinstance(given, list) and each.cells.keys().isdisjoint(given)]
        try:
            return self._count(self._model({key: v for each in kept for key, v in each.changes.items()}))
        except BenchmarkError as error:
            if kept:
                raise
            raise _NoTarget(
                f"`architectures.match_params` needs the size of the base, but {cause_of(error)}"
            ) from error

    def _match(self, found: Combination, changes: Json, target: int) -> dict[str, int]:
        keys = self._section["match_by"]
        fitted = matched(lambda own: self._model({**changes, **own}), self._count, target, keys)
        count = self._count(self._model({**changes, **fitted}))
        miss = count / target - 1
        found.columns[TARGET] = target / 1e6
        if abs(miss) > FAR:
            raise BenchmarkError(
                f"it cannot have {target / 1e6:.3g}M parameters: the nearest is {count / 1e6:.3g}M, with "
                f"{spelt(fitted) or 'no change'}. Set `match_by`, or list in `match_params` the keys to match across."
            )
        found.columns[MISS] = round(100 * miss, 3)
        return fitted

    def _require_effect(self) -> None:
        """A key that no model reads would give one model under several names."""
        known = list(self._base.known_keys())
        for key in self._keys if self._has_model else ():
            if key not in self._used:
                others = [] if key in known else known
                meant = lookalikes.meant([key], others).get(key)
                fix = self._base.advice(key) or (
                    f"Did you mean `{meant}`?" if meant else "Correct or remove it."
                )
                raise BenchmarkError(f"`architectures.vary`: `{key}` changes nothing in this model. {fix}")


class _NoTarget(BenchmarkError):
    """It stops the run, where another error would skip one combination."""


def _require_true_sizes(changes: Json, model: Architecture) -> None:
    """A varied key takes the place of the column that describes the model."""
    described = costs.describe(model)
    for key in SIZES:
        if key in changes and described[key] not in (None, changes[key]):
            raise BenchmarkError(f"`{key}` would be {described[key]} in this model, not {changes[key]}.")


def _skip_repeats(found: Sequence[Combination]) -> None:
    first: dict[object, Combination] = {}
    for each in found:
        if each.source:
            twin = first.setdefault(each.model or json.dumps(each.source.config, sort_keys=True), each)
            if twin is not each:
                why = f", as {_quoted(each.idle)} has no effect on it" if each.idle else ""
                each.source, each.problem = None, f"it is the same model as {twin.name}{why}."
