"""Gives a function one name on all sides, wherever its file was copied to and whichever line it moved to."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePath

from steadybench.traces.stacks import FUNCTION, MODULE, SCOPE, Frame, Stack


def _ending(file: str, others: Collection[str]) -> str:
    """The shortest that none of `others` has."""
    parts = PurePath(file).parts
    endings = (parts[-count:] for count in range(1, len(parts) + 1))
    unshared = (own for own in endings if all(PurePath(other).parts[-len(own) :] != own for other in others))
    return "/".join(next(unshared, parts))


def _by_name(sides: Sequence[Collection[Stack]], case_files: Collection[str]) -> list[dict[Frame, Frame]]:
    """Only namesakes are told apart by their files. A file of cases may be called something else on each side."""
    frames = [{frame for stack in stacks for frame in stack} for stacks in sides]
    files: list[dict[str, set[str]]] = [defaultdict(set) for _ in sides]
    for own, found in zip(frames, files, strict=True):
        for frame in (each for each in own if each.kind == FUNCTION):
            found[frame.name].add(frame.file)

    def named(frame: Frame, side: int) -> Frame:
        is_shared = frame.kind == FUNCTION and any(len(own[frame.name]) > 1 for own in files)
        if not is_shared or frame.file in case_files:
            return Frame(frame.kind, frame.name)
        return Frame(FUNCTION, f"{_ending(frame.file, files[side][frame.name] - {frame.file})}:{frame.name}")

    return [{frame: named(frame, side) for frame in own} for side, own in enumerate(frames)]


def _replacements(a: Collection[Stack], b: Collection[Stack]) -> dict[Frame, Frame]:
    """Where a caller lost one callee and gained one, those are taken for one that was renamed."""
    known = [{frame for stack in stacks for frame in stack} for stacks in (a, b)]
    lone: dict[tuple[Stack, str], list[set[Frame]]] = defaultdict(lambda: [set(), set()])
    for side, stacks in enumerate((a, b)):
        for stack in stacks:
            for depth, frame in enumerate(stack):
                if frame.kind in (FUNCTION, MODULE, SCOPE) and frame not in known[1 - side]:
                    lone[stack[:depth], frame.kind][side].add(frame)
    found: dict[Frame, Frame] = {}
    for gone, new in lone.values():
        if len(gone) == len(new) == 1 and not (gone | new) & found.keys():
            (old,), (fresh,) = gone, new
            found[old] = found[fresh] = Frame(old.kind, f"{old.name} -> {fresh.name}")
    return found


def shared_names(sides: Sequence[Collection[Stack]], case_files: Collection[str]) -> list[dict[Frame, Frame]]:
    """For each side, the frame without a file or line that stands for each of its own."""
    names = _by_name(sides, case_files)
    while len(sides) == 2:
        a, b = (
            {tuple(map(own.__getitem__, each)) for each in stacks}
            for own, stacks in zip(names, sides, strict=True)
        )
        if not (replaced := _replacements(sorted(a), sorted(b))):
            break
        names = [{frame: replaced.get(name, name) for frame, name in own.items()} for own in names]
    return names
