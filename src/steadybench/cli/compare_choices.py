"""What the arguments of `steadybench compare` choose for each side."""

import argparse
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from steadybench.cli.compare_flags import split
from steadybench.compare.chosen_case import ChosenCase, split_case
from steadybench.compare.points import SIDES
from steadybench.compare.revisions import WORKING_TREE
from steadybench.compare.sides import COMMANDS, SUITES, USERS_CODE, kind_of, noun
from steadybench.errors import BenchmarkError
from steadybench.models.suite import PREFILL

MODELS = PREFILL.name  # the kind of a checkpoint
SIDE_OPTIONS = ("engines", "dtypes", "backends", "pythons", "revisions", "env")
# An option that would be ignored is refused, since its user believes that it makes the sides differ.
APPLIES_TO: dict[str, Container[str]] = {
    **dict.fromkeys(("engines", "dtypes", "suites", "contexts", "random_weights"), (MODELS,)),
    **dict.fromkeys(("pythons", "revisions", "configfile", "device"), SUITES),
    **dict.fromkeys(("env", "alternate", "timeout", "ignore_outputs"), (*SUITES, COMMANDS)),
    "backends": [name for name, suite in SUITES.items() if suite.backends],
    "same_cases": [name for name, suite in SUITES.items() if suite.target and suite.target.listing],
    "tolerance": [name for name in SUITES if name != MODELS],
    "prepare": (COMMANDS,),
}
_WORDS = {("revisions", WORKING_TREE): "working tree", ("env", ""): "no change"}


@dataclass(frozen=True)
class Choice:
    """One side as the user named it."""

    target: str
    kind: str
    options: Mapping[str, str] = field(default_factory=dict)  # its value of each of SIDE_OPTIONS that has one
    case: ChosenCase | None = None

    @property
    def name(self) -> str:
        target = f"{self.target}:{self.case.name}" if self.case else self.target
        named = [_WORDS.get(option, option[1]) for option in self.options.items()]
        return f"{target} ({', '.join(named)})" if named else target


def choices_of(args: argparse.Namespace) -> list[Choice]:
    given, kind = _targets(args)
    refuse_idle_options(args, kind)
    values = {option: _values(args, option) for option in SIDE_OPTIONS if getattr(args, option)}
    count = _count({"sides": given, **{f"--{option}": own for option, own in values.items()}})
    if count <= 2 and len(values.get("revisions", ())) == 1:
        count, values["revisions"] = 2, [*values["revisions"], WORKING_TREE]
    if count == 1:
        fix = (
            "Give B, or two --engines, --backends, --revisions, --pythons or --env"
            if kind != COMMANDS
            else "Give a second command, in quotes of its own, or two --env"
        )
        hint = ". The setting '' leaves the environment as it is" * ("env" in values)
        raise BenchmarkError(f"{given[0][0]}: nothing to compare it with. {fix}{hint}.")
    if args.build and not args.revisions:
        raise BenchmarkError("--build is for --revisions. Give those, or leave it out.")
    files = [os.path.expanduser(target) for target, _ in given]
    if args.same_cases and not (args.revisions and all(os.path.samefile(files[0], each) for each in files)):
        raise BenchmarkError("--same-cases is for one file and its --revisions. Give those, or leave it out.")
    given = list(given) * (count // len(given))
    return [
        Choice(target, kind, {option: own[side % len(own)] for option, own in values.items()}, case)
        for side, ((target, _), case) in enumerate(zip(given, _cases(given), strict=True))
    ]


def refuse_idle_options(args: argparse.Namespace, kind: str) -> None:
    for option, kinds in APPLIES_TO.items():
        if getattr(args, option) and kind not in kinds:
            raise BenchmarkError(
                f"--{option.replace('_', '-')} does not apply to {noun(kind)}. Leave it out."
            )


def _targets(args: argparse.Namespace) -> tuple[Sequence[tuple[str, str | None]], str]:
    """Each with the case that follows its colon, and their kind."""
    if args.commands:
        if args.sides:
            raise BenchmarkError(
                f"{args.sides[0]}: --commands takes the place of files. Give one or the other."
            )
        if not all(map(str.strip, args.commands)):
            raise BenchmarkError("--commands: one of them is empty. Check the quotes.")
        return [(command, None) for command in args.commands], COMMANDS
    if not args.sides:
        raise BenchmarkError(
            "nothing to compare. Give A and B, before any option that takes several values, or --commands."
        )
    given = [split_case(side) for side in args.sides]
    kind = kind_of(given[0][0])
    for (target, case), typed in zip(given, args.sides, strict=True):
        if (other := kind_of(target)) != kind:
            raise BenchmarkError(
                f"{args.sides[0]} is {noun(kind)}, but {typed} is {noun(other)}. Give two of a kind."
            )
        if case and kind not in USERS_CODE:
            raise BenchmarkError(
                f"{typed}: {noun(kind)} has no functions to name. Choose points with --filter."
            )
    return given, kind


def _values(args: argparse.Namespace, option: str) -> list[str]:
    values = [each.strip() for each in args.env] if option == "env" else split(getattr(args, option))
    if not values:
        raise BenchmarkError(f"--{option} has no value. Give one, or one for each side.")
    return values


def _count(lists: Mapping[str, Sequence[object]]) -> int:
    longest = max(lists, key=lambda name: len(lists[name]))
    count = len(lists[longest])
    for name, values in lists.items():
        if len(values) not in (1, count):
            raise BenchmarkError(
                f"there are {len(values)} {name}, but {count} {longest}. Give one for all sides, or one for each."
            )
    if count > len(SIDES):
        raise BenchmarkError(f"there are {count} sides, and the limit is {len(SIDES)}. Give fewer.")
    return count


def _cases(given: Sequence[tuple[str, str | None]]) -> Sequence[ChosenCase | None]:
    """A file without a case takes the one that the others name."""
    names = list(dict.fromkeys(case for _, case in given if case))
    if not names:
        return [None] * len(given)
    if len(names) > 1 and (bare := next((target for target, case in given if not case), None)):
        raise BenchmarkError(
            f"{bare}: the other sides name a function each. Name one here too, as in {bare}:f."
        )
    named = [(target, case or names[0]) for target, case in given]
    row = " / ".join(names) if len(names) <= 3 else f"{names[0]} / ..."
    return [ChosenCase(own[1], row, [other for other in named if other != own]) for own in named]
