"""report.html: one page that needs no network and no other file."""

import base64
import gzip
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from steadybench.files.terminal import visible
from steadybench.plugin.kinds import Suite
from steadybench.report import notes
from steadybench.report.page import caveats, libraries, opening
from steadybench.report.page.answers import cards, gathered
from steadybench.report.page.grids import Grid, grid
from steadybench.report.page.guides import FLAGS, STATUSES, WORDS, Guide
from steadybench.report.tables import table_text

STATIC_ROWS = 200  # of each table, for a reader without JavaScript
MAX_PICTURE_BYTES = 3_000_000  # of all together; more are shrunk, so that the page can be mailed


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _with_palette(picture: bytes) -> bytes:
    """In 256 colours, a plot looks the same and takes a quarter of the room."""
    image = Image.open(io.BytesIO(picture)).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    palette = image.getpalette() or []
    # White would otherwise be the mean of the near-whites.
    image.putpalette([255 if level > 252 else level for level in palette])
    image.save(out := io.BytesIO(), "png")
    return out.getvalue()


def _plot(name: str, path: Path, is_crowded: bool) -> dict[str, Any]:
    picture, found = notes.taken(path.read_bytes())
    picture = _with_palette(picture) if is_crowded else picture
    return {
        "name": name,
        "size": notes.size(picture),
        "data": _base64(picture),
        "title": "",
        "panels": [],
    } | found


def guides_of(tables: Sequence[str], suites: Sequence[Suite], found: Sequence[object]) -> dict[str, Guide]:
    """One for each table: the first that a suite gave, with that suite's names for a row unless it has its own."""
    given = {guide.table: guide for guide in reversed(found) if isinstance(guide, Guide)}
    declared = {
        name: (*suite.naming[:1], "case", *suite.naming[1:], *suite.parameters)
        for suite in suites
        for name in (suite.name, *(table.name for table in suite.tables))
    }
    guides = (given.get(name, Guide(name)) for name in tables)
    return {
        guide.table: replace(guide, naming=guide.naming or declared.get(guide.table, ())) for guide in guides
    }


def _by_point(tables: Mapping[str, pd.DataFrame], suites: Sequence[Suite]) -> dict[str, pd.DataFrame]:
    """With one row for each point."""
    found = dict(tables)
    for suite in (suite for suite in suites if suite.has_parts and suite.name in tables):
        table, keys = tables[suite.name], ("case", "device", "hardware", *suite.naming, *suite.parameters)
        found[suite.name] = table[~table.reindex(columns=keys).duplicated()]
    return found


def _packed(grids: Mapping[str, Grid], plots: Sequence[Mapping[str, Any]], used: Sequence[Any]) -> str:
    """All that the scripts need. Compressed, it is a third of the size, and no text in it can end its element."""
    content = {
        "grids": {name: [vars(column) for column in own.columns] for name, own in grids.items()},
        "terms": STATUSES | FLAGS,
        "plots": {plot["name"]: plot["panels"] for plot in plots},
        "sources": {name: source for library in used for name, source in library.sources.items()},
    }
    return _base64(gzip.compress(json.dumps(content, separators=(",", ":")).encode(), 6, mtime=0))


def render(
    tables: Mapping[str, pd.DataFrame],
    plots: Mapping[str, Path],
    environments: Sequence[Mapping[str, Any]],
    suites: Sequence[Suite],
    folder: Path | None = None,
) -> str:
    """Shows all in the order given. `plots` are PNG files. Values are escaped, so a user's names stay text.

    If the tables were read from a `folder`, the page offers those very files for download.
    """
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found = gathered(tables, suites)
    guides = guides_of(list(tables), suites, found)
    by_point = _by_point(tables, suites)
    points = caveats.all_points(by_point, suites)
    lists = caveats.lists(points)
    grids = {f"table-{name}": grid(table, guides[name]) for name, table in tables.items()}
    grids |= {f"list-{guide.table}": grid(table, guide) for guide, table in lists}
    files = {
        f"table-{name}": (folder / f"{name}.csv").read_bytes() if folder else table_text(table).encode()
        for name, table in tables.items()
    }
    files |= {f"list-{guide.table}": table_text(table).encode() for guide, table in lists}
    is_crowded = sum(path.stat().st_size for path in plots.values()) > MAX_PICTURE_BYTES
    pictures = [_plot(name, path, is_crowded) for name, path in plots.items()]
    has_marks = any(plot["panels"] for plot in pictures)
    used = list(filter(None, [libraries.for_tables(), libraries.for_charts() if has_marks else None]))
    return templates.get_template("report.html").render(
        counts=opening.counts(points),
        measured=opening.measured(by_point, suites, guides),
        trust=opening.trust(points, [guide for name, guide in guides.items() if len(tables[name])]),
        answers=cards(found),
        plots=pictures,
        guides=guides,
        grids=grids,
        files={name: _base64(data) for name, data in files.items()},
        static_rows=STATIC_ROWS,
        untimed={suite.name for suite in suites if not suite.timed},  # no plot of times shows these
        warnings=caveats.warnings(points, guides),
        can_remeasure=caveats.can_remeasure(points),
        terms={"Words": WORDS, "Statuses": STATUSES, "Flags": FLAGS},
        machines=caveats.machines(environments),
        libraries=used,
        packed=_packed(grids, pictures, used),
    )
