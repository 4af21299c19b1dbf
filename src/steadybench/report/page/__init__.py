"""report.html: one page that needs no network and no other file."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from steadybench.report.page import caveats
from steadybench.report.page.answers import answers
from steadybench.report.page.grids import grid

_FIRST_PLOTS = ("decode_scaling", "prefill_scaling", "batch_scaling", "kv_cache", "pareto", "head_to_head")
_FIRST_TABLES = ("summary", "serving", "head_to_head", "decode", "prefill", "batch")


def _ordered(names: Any, first: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: first.index(name) if name in first else len(first))


def _image(name: str, path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    width = int.from_bytes(data[16:20], "big")  # where a PNG's header keeps it
    return {"name": name, "width": width, "data": base64.b64encode(data).decode()}


def render(
    tables: Mapping[str, pd.DataFrame], plots: Mapping[str, Path], environments: Sequence[Mapping[str, Any]]
) -> str:
    """`plots` are PNG files. Every value is escaped, so whatever a user named stays text."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    points = caveats.all_points(tables)
    return templates.get_template("report.html").render(
        overview=caveats.overview(points),
        answers=answers(tables),
        plots=[_image(name, plots[name]) for name in _ordered(plots, _FIRST_PLOTS)],
        tables={name: grid(tables[name]) for name in _ordered(tables, _FIRST_TABLES)},
        failures=grid(caveats.causes(points, failed=True)),
        skips=grid(caveats.causes(points, failed=False)),
        warnings=caveats.warnings(points),
        flagged=grid(caveats.flagged(points)),
        machines=caveats.machines(environments),
    )
