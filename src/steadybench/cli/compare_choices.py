"""What the arguments of `steadybench compare` choose for each side."""

import argparse
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from steadybench.cli.compare_flags import split
from steadybench.compare.revisions import WORKING_TREE
from steadybench.compare.sides import SUITES, kind_of, noun
from steadybench.errors import BenchmarkError
from steadybench.models.suite import PREFILL

MODELS = PREFILL.name  # the kind of a checkpoint
SIDE_OPTIONS = ("engines", "dtypes", "backends", "pythons", "revisions")
# An option that would be ignored is refused, since its user believes that it makes the sides differ.
APPLIES_TO: dict[str, Container[str]] = {
    **dict.fromkeys(("engines", "dtypes", "suites", "contexts", "random_weights"), (MODELS,)),
    **dict.fromkeys(("pythons", "revisions", "configfile", "device", "alternate"), SUITES),
    "backends": [name for name, suite in SUITES.items() if suite.backends],
    "same_cases": [name for name, suite in SUITES.items() if suite.target and suite.target.listing],
}


@dataclass(frozen=True)
class Choice:
    """One side as the user named it."""

    target: str
    kind: str
    options: Mapping[str, str] = field(default_factory=dict)  # its value of each of SIDE_OPTIONS that has one

    @property
    def name(self) -> str:
        named = [
            "working tree" if (option, value) == ("revisions", WORKING_TREE) else value
            for option, value in self.options.items()
        ]
        return f"{self.target} ({', '.join(named)})" if named else self.target


def choices_of(args: argparse.Namespace) -> list[Choice]:
    targets = (args.a, args.b or args.a)
    kind, other = map(kind_of, targets)
    if kind != other:
        raise BenchmarkError(f"{args.a} is {noun(kind)}, but {args.b} is {noun(other)}. Give two of a kind.")
    refuse_idle_options(args, kind)
    if args.same_cases and not (args.revisions and os.path.samefile(*map(os.path.expanduser, targets))):
        raise BenchmarkError("--same-cases is for one file and its --revisions. Give those, or leave it out.")
    values = {option: _for_each_side(option, getattr(args, option)) for option in SIDE_OPTIONS}
    if args.b is None and not (
        args.revisions or any(len(split(getattr(args, o))) == 2 for o in SIDE_OPTIONS)
    ):
        raise BenchmarkError(
            f"{args.a}: nothing to compare it with. Give B, or two --engines, --backends, --revisions or --pythons."
        )
    return [
        Choice(target, kind, {option: own[side] for option, own in values.items() if own})
        for side, target in enumerate(targets)
    ]


def refuse_idle_options(args: argparse.Namespace, kind: str) -> None:
    for option, kinds in APPLIES_TO.items():
        if getattr(args, option) and kind not in kinds:
            raise BenchmarkError(
                f"--{option.replace('_', '-')} does not apply to {noun(kind)}. Leave it out."
            )


def _for_each_side(option: str, given: Sequence[str] | None) -> Sequence[str]:
    values = split(given)
    if len(values) > 2 or (given and not values):
        raise BenchmarkError(f"--{option} takes one or two values, not {len(values)}. Put A and B before it.")
    if option == "revisions" and len(values) == 1:
        return values[0], WORKING_TREE
    return (values[0], values[-1]) if values else ()
