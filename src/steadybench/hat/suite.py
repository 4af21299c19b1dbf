"""The `hat` suite: one subject for each package. Planning reads descriptions and runs none of their code."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from steadybench.errors import BenchmarkError, warn
from steadybench.files.hashing import FileMemo, digest
from steadybench.files.patterns import distinct_names, find_files, place_of
from steadybench.files.settings import nearest
from steadybench.hat import statistics, variants
from steadybench.hat.contents import code_files, find_beside, library_folders
from steadybench.hat.package import Package, load_package, untimed_reason
from steadybench.hat.settings import SECTION
from steadybench.hat.signature import Function
from steadybench.hat.values import (
    applies,
    array_names,
    choose_values,
    describe,
    matches,
    ranges_of,
    size_keys,
    value_names,
)
from steadybench.measure.devices import Device
from steadybench.measure.suite import MAX_POINTS, Json, Point, Subject, require_point_count
from steadybench.plugin.kinds import Derived, PlanContext, Suite, Target
from steadybench.plugin.variants import Family, arranged
from steadybench.toolchain.build import compiler_version

BUILDER = "steadybench.hat.builder:build"
# Batches are lengthened to keep a record near this many samples.
MAX_BATCHES = 100
GPU_LIBRARIES = ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    section = context.config["hat"]
    paths = find_files(section["packages"], ".hat", "hat.packages")
    packages, found = [], []
    for path, name in zip(paths, distinct_names(paths), strict=True):
        try:
            packages.append(load_package(path.resolve()))
        except BenchmarkError as error:
            found.append(_failed(name, [path.stem], str(error)))
        else:
            found.append(package_subject(packages[-1], section, device, context.hashes, name))
    if len(packages) == len(paths):  # else a setting could be meant for the unreadable one
        require_used(section, packages)
    return [subject for subject in found if subject.points]


def _arrange(context: PlanContext, found: Sequence[Subject]) -> list[Subject]:
    def families(subject: Subject) -> list[Family]:
        if not subject.source:
            return []
        return list(
            variants.families(subject, load_package(Path(subject.source["path"])), context.config["hat"])
        )

    return arranged(context, found, families)


def _failed(name: str, functions: Sequence[str], cause: str) -> Subject:
    points = tuple(Point(function, outcome=("error", cause)) for function in functions)
    return Subject("hat", name, BUILDER, points, {"package": name}, columns={"package": name})


def require_used(section: Json, packages: Sequence[Package]) -> None:
    """A misspelt size or reference would silently leave a default or an unchecked row."""
    names = [name for package in packages for name in package.names]
    functions = [function for package in packages for function in package.functions.values()]
    patterns = {key: section[key] for key in ("functions", "references", "inputs", "flops", "bytes")}
    patterns["variants"] = [pattern for own in section["variants"].values() for pattern in own]
    for key, own in patterns.items():
        for pattern in own:
            if not any(matches(name, pattern) for name in names):
                hint = f" Did you mean {nearest(pattern, names)}? A * matches any text." if names else ""
                raise BenchmarkError(f"`{key}`: no function is named {pattern!r}.{hint}")
    unused = [
        *(
            (setting, key, value_names)
            for setting, keys in (("sizes", size_keys(section["sizes"])), ("settings", section["settings"]))
            for key in keys
            if not any(applies(key, f) for f in functions)
        ),
        *(
            ("ranges", key, array_names)
            for key in section["ranges"]
            if not any(ranges_of(f, {key: ()}) for f in functions)
        ),
    ]
    for setting, key, names_of in unused:
        known = ", ".join(sorted({name for function in functions for name in names_of(function)}))
        message = f"`{setting}`: no function takes {key!r}. They take: {known or 'nothing'}."
        if not any(package.faults for package in packages):
            raise BenchmarkError(message)
        warn(f"{message} It may be meant for one that is wrongly described.")


def package_subject(
    package: Package, section: Json, device: Device, hashes: FileMemo, name: str = ""
) -> Subject:
    """`section` is a parsed `hat` section. It may add `max_batches` and `warmup_calls`."""
    name = name or package.path.name
    references = {
        pattern: [_absolute(target.rpartition(":")[0]), target.rpartition(":")[2]]
        for pattern, target in _own(section["references"], package).items()
    }
    inputs = {pattern: _absolute(path) for pattern, path in _own(section["inputs"], package).items()}
    users_files = [*(path for path, _ in references.values()), *inputs.values()]
    files = {path: hashes.get(Path(path)) for path in users_files}
    points = tuple(islice(_points(package, section, device), MAX_POINTS + 1))
    require_point_count("hat", len(points))
    try:
        code = code_files(package)
        files |= {str(path): hashes.get(path) for path in (package.path, *code)}
    except (OSError, BenchmarkError) as error:
        cause = (
            f"{error.filename}: cannot be read ({error.strerror})." if isinstance(error, OSError) else error
        )
        return _failed(name, list(dict.fromkeys(point.case for point in points)), str(cause))
    identity = {
        "package": name,
        "place": place_of(package.path),  # an equal one elsewhere may load other libraries
        # The parsed description, so that a comment or a stored time measures nothing again.
        "description": digest(repr(replace(package, path=Path()))),
        "code": [files[str(path)] for path in code],
        "reference_files": [[key, files[path], function] for key, (path, function) in references.items()],
        "input_files": [[key, files[path]] for key, path in inputs.items()],
        "compiler": compiler_version(cxx=False),
        "timing": {
            **{key: section[key] for key in ("min_time_s", "min_batches", "min_calls")},
            "max_batches": section.get("max_batches", MAX_BATCHES),
            "warmup_calls": section.get("warmup_calls"),
        },
        **{
            key: section[key]
            for key in (
                "tolerance",
                "ranges",
                "flops",
                "bytes",
                "deallocator",
                "check_target",
                "input_sets_mb",
            )
        },
    }
    return Subject(
        suite="hat",
        name=name,
        builder=BUILDER,
        points=points,
        identity=identity,
        source={"path": str(package.path), "references": references, "inputs": inputs},
        columns={"package": name},
        libraries=GPU_LIBRARIES if device.kind == "cuda" else (),
        files=files,
        environment=_library_path(package),
        seconds_per_point=2 + 3 * section["min_time_s"],
        home=str(package.path.parent),
    )


def _own(by_pattern: Json, package: Package) -> Json:
    """Without the entries for other packages, whose files must not measure this one again."""
    return {key: entry for key, entry in by_pattern.items() if any(matches(n, key) for n in package.names)}


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _library_path(package: Package) -> dict[str, str]:
    """Lets the loader find the shared libraries that the package ships.

    It is a part of the key, so a folder in the project is given from the working folder, and can move with it.
    """
    if not (folders := library_folders(package)):
        return {}
    inherited = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    entries = [place_of(Path(entry)) if os.path.isabs(entry) else entry for entry in inherited]
    return {"LD_LIBRARY_PATH": os.pathsep.join([*map(place_of, folders), *entries])}


def _points(package: Package, section: Json, device: Device) -> Iterator[Point]:
    for name in package.names:
        if section["functions"] and not any(matches(name, pattern) for pattern in section["functions"]):
            continue
        if reason := untimed_reason(name):
            yield Point(name, outcome=("skipped", reason))
            continue
        try:
            function = package.function(name)
            choices = choose_values(function, section["sizes"], section["default_size"])
        except BenchmarkError as error:
            yield Point(name, outcome=("error", str(error)))
            continue
        reason = _why_not_on(device, function, package)
        for values in choices:
            outcome = ("skipped", reason) if reason else None
            yield Point(name, values, columns={"sizes": describe(values)}, outcome=outcome)


def _why_not_on(device: Device, function: Function, package: Package) -> str | None:
    launch = function.launch
    if launch is None:
        return None if device.kind == "cpu" else "a host function runs on a cpu device"
    if launch.runtime != "cuda":
        return f"its runtime is {launch.runtime}, and only CUDA kernels can be launched"
    if device.kind == "cuda":
        return None
    return f"a CUDA kernel needs a GPU, and the device is {device.name}{missing_source(function, package)}"


def missing_source(kernel: Function, package: Package) -> str:
    """What to add to the reason that a kernel was skipped, so that the user learns both at once."""
    provider = kernel.launch.provider if kernel.launch else ""
    return "" if find_beside(package, provider) else f"; its source {provider} is missing too"


def _is_package(given: str) -> bool:
    path = Path(given)
    return (
        any(path.glob("*.hat"))
        if os.path.isdir(path)
        else os.path.isfile(path) and path.suffix.lower() == ".hat"
    )


def _only(config: Json, path: str) -> Json:
    if os.path.isdir(path) and len(files := sorted(Path(path).glob("*.hat"))) > 1:
        raise BenchmarkError(f"{path}: holds {len(files)} HAT packages. Name one, such as {files[0].name}.")
    return {**config, "hat": {**config["hat"], "packages": [path]}}


SUITE = Suite(
    name="hat",
    subjects=subjects,
    section=SECTION,
    columns=(
        "package",
        "sizes",
        "timer",
        *statistics.NAMES,
        "binary",
        "argument_bytes",
        "input_sets",
        "input_sets_mb",
    ),
    plots=(Derived("hat", "steadybench.hat.plots:hat_plot"),),
    answers=("steadybench.hat.answers:answers", "steadybench.report.page.variants:answers"),
    arrange=_arrange,
    joins=lambda config: bool(config["hat"]["packages"]),
    naming=("package",),
    parameters=("sizes",),
    target=Target("a HAT package", _is_package, _only),
    export="steadybench.hat.results_file:export",
    rank=40,
)
