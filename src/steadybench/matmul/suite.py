"""The `matmul` suite: a subject for each framework."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from steadybench.files.settings import Setting, choice, integer, list_of
from steadybench.matmul.tiles import DEFAULT_TILES, ELEMENT_BYTES, fitted, spell, why_unfit
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject, require_point_count
from steadybench.plugin.kinds import Derived, PlanContext, Suite

IMPLEMENTATIONS = ("jax", "pallas", "torch")
DTYPE_ALIASES = {"fp32": "float32", "f32": "float32", "bf16": "bfloat16", "fp16": "float16", "f16": "float16"}
LIBRARIES_MB = 1000


def _triple(value: Any) -> list[int]:
    """[n, k, m], "NxKxM", or one number for all three."""
    sizes = re.split(r"\s*[x\u00d7,]\s*", value.strip().lower()) if isinstance(value, str) else value
    sizes = list(sizes) if isinstance(sizes, list | tuple) else [sizes]
    if len(sizes) not in (1, 3):
        raise ValueError(f"expected three sizes, [n, k, m] for an n x k by k x m product, got {value!r}")
    return [integer()(size) for size in sizes] * (3 // len(sizes))


def _triples(value: Any) -> list[list[int]]:
    if isinstance(value, list | tuple) and len(value) == 3 and all(isinstance(size, int) for size in value):
        value = [value]  # a lone [n, k, m]
    return list_of(_triple)(value)


SECTION = {
    "shapes": Setting([[2048, 512, 1024]], _triples, "[n, k, m] for each product of n x k by k x m"),
    "tiles": Setting(
        None, _triples, "the Pallas kernel's [n, k, m] tiles; default: ones that fit the device"
    ),
    "dtypes": Setting(
        ["float32"],
        list_of(choice(*ELEMENT_BYTES, aliases=DTYPE_ALIASES), split=True),
        "float32, bfloat16, float16",
    ),
    "implementations": Setting(
        list(IMPLEMENTATIONS),
        list_of(choice(*IMPLEMENTATIONS, aliases={"xla": "jax", "mosaic": "pallas"}), split=True),
        "jax (x @ y), pallas, torch",
    ),
}


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    return section_subjects(context.config["matmul"], device)


def section_subjects(section: Json, device: Device) -> list[Subject]:
    sweeps = ("shapes", "tiles", "dtypes", "implementations")
    require_point_count("matmul", math.prod(len(section[key] or [None]) for key in sweeps))
    points = list(_points(section, device))
    largest = max(n * k + k * m + n * m for n, k, m in section["shapes"])
    found = (
        Subject(
            suite="matmul",
            name=framework,
            builder=f"steadybench.matmul.with_{framework}:build",
            points=tuple(
                p for p in points if (p.params["implementation"] == "torch") == (framework == "torch")
            ),
            libraries=libraries,
            profile=True,
            memory_mb=LIBRARIES_MB + 24 * largest // 10**6,
        )
        for framework, libraries in (("jax", ("jax", "jaxlib")), ("torch", ("torch",)))
    )
    return [subject for subject in found if subject.points]


def _points(section: Json, device: Device) -> Iterator[Point]:
    for shape, dtype, name in itertools.product(
        *(section[key] for key in ("shapes", "dtypes", "implementations"))
    ):
        params = {"implementation": name, "shape": shape, "dtype": dtype}
        columns = {"implementation": name, "dtype": dtype, **dict(zip("nkm", shape, strict=True))}
        case = f"{name}_{spell(shape)}"
        if name != "pallas":
            reason = "torch does not run on a TPU" if (name, device.kind) == ("torch", "tpu") else None
            yield _point(case, params, columns | {"interpreted": False}, reason)
            continue
        wanted = section["tiles"] or [DEFAULT_TILES[device.kind]]
        for tiles in dict.fromkeys(fitted(tiles, shape, device.kind) for tiles in wanted):
            own = {"tiles": spell(tiles), "interpreted": device.kind == "cpu"}
            reason = why_unfit(tiles, shape, dtype, device.kind)
            yield _point(case, params | {"tiles": list(tiles)}, columns | own, reason)


def _point(case: str, params: Json, columns: Json, skip_reason: str | None) -> Point:
    return Point(case, params, columns=columns, outcome=("skipped", skip_reason) if skip_reason else None)


SUITE = Suite(
    name="matmul",
    subjects=subjects,
    section=SECTION,
    columns=(
        "implementation",
        "n",
        "k",
        "m",
        "dtype",
        "tiles",
        "interpreted",
        "kernel_ms",
        "gflops_per_s",
    ),
    plots=(Derived("matmul", "steadybench.matmul.plots:matmul_plot"),),
    export="steadybench.matmul.reports:export",
    naming=("implementation", "dtype"),
    parameters=("n", "k", "m"),
    answers=("steadybench.matmul.answers:answers",),
    backends="implementations",
    rank=30,
)
