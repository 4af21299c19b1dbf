"""The config's `tables` and `plots`: their settings, their files, and what can be checked before measuring."""

import csv
import difflib
import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.settings import (
    BadValue,
    Setting,
    UnknownKey,
    choice,
    key_name,
    list_of,
    nearest,
    parse_section,
    text,
)
from steadybench.files.terminal import shown
from steadybench.measure.suite import Json
from steadybench.pipeline import RESULTS
from steadybench.pipeline.registry import SUITES, TABLES, sources
from steadybench.report import limits, ratios
from steadybench.report.custom.choices import ALIASES, FORMAT_ALIASES, FORMATS, SETTINGS, Choices
from steadybench.report.rows import STANDARD_COLUMNS

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
SLIP = 0.85  # difflib's ratio. The names of real columns are less alike
MIN_SLIP_CHARS = 5  # apart from short ones, such as `type` and `dtype`
LAST_CHOICES = Path("work/custom.json")  # under a results folder, for `steadybench report`
_USUAL_COLUMNS = (
    *("case", "device", *STANDARD_COLUMNS, *ratios.COLUMNS, *limits.COLUMNS, "steady_tokens_per_s"),
    *("flops", "bytes", "flops_per_s", "bytes_per_s", "gflops_per_s"),
)


def _source(given: Any) -> str:
    """A table's name, or the path of another CSV file."""
    path, names = Path(typed := text(given)), (*SUITES, *TABLES)
    if path.stem.lower() in names and str(path) in (path.stem, str(RESULTS / f"{path.stem}.csv")):
        return path.stem.lower()
    if not path.suffix:
        raise ValueError(
            f"{shown(typed)} is neither a CSV file's path nor one of {', '.join(names)}; "
            f"the nearest is `{nearest(typed, names)}`"
        )
    return typed


def _entry(kind: str, name: str, given: Any) -> dict[str, Any]:
    formats = choice(*FORMATS[kind], aliases=FORMAT_ALIASES if kind == "tables" else None)
    schema = {
        "table": Setting(None, _source, "a table's name, or the path of a CSV file"),
        **SETTINGS[kind],
        "formats": Setting([], list_of(formats, allow_empty=True, split=True), "those that `all` makes"),
    }
    if isinstance(given, Mapping):
        keys = [ALIASES.get(key_name(key), key) for key in given]
        if len(set(keys)) < len(keys):
            raise BenchmarkError(f"`{kind}.{name}` has one key in two spellings. Keep one.")
        given = dict(zip(keys, given.values(), strict=True))
    try:
        entry = parse_section(given, schema, f"{kind}.{name}.")
    except (UnknownKey, BadValue) as error:  # it does not belong elsewhere in the config
        raise BenchmarkError(str(error)) from error
    if not entry["table"] and name not in (*SUITES, *TABLES):
        raise BenchmarkError(
            f"`{kind}.{name}` does not say what it is made from. Add a key such as `table: decode`."
        )
    return entry | {"table": entry["table"] or name}


def _entries(kind: str, given: Any) -> dict[str, dict[str, Any]]:
    is_nameless = isinstance(given, Mapping) and isinstance(given.get("table"), str)
    if is_nameless or not isinstance(given, Mapping):
        raise BenchmarkError(
            f"`{kind}` is {shown(given)}, but must give each one a name, as in `{kind}: {{speed: {{table: decode}}}}`."
        )
    seen: set[str] = set()
    for name in map(str, given):
        if not re.fullmatch(NAME_PATTERN, name):
            raise BenchmarkError(
                f"`{kind}`: the name {shown(name)} becomes a file's. Use up to 100 letters, digits, `_` and `-`, "
                "with no suffix."
            )
        if name.lower() in seen:
            raise BenchmarkError(f"`{kind}`: two names differ from {shown(name)} only in case. Rename one.")
        seen.add(name.lower())
    return {str(name): _entry(kind, str(name), entry) for name, entry in given.items()}


SECTIONS = {
    kind: Setting(
        {}, functools.partial(_entries, kind), f"{kind} of your own under results/{kind}/, as in {example}"
    )
    for kind, example in {
        "tables": "{speed: {table: decode, rows: checkpoint, columns: context, value: median_ms}}",
        "plots": "{speed: {table: decode, x: context, y: median_ms, colour: checkpoint}}",
    }.items()
}


def choices_of(entry: Json) -> Choices:
    return Choices(**{each.name: entry[each.name] for each in fields(Choices) if each.name in entry})


def is_ours(entry: Json) -> bool:
    """Whether the workflow makes its table."""
    return entry["table"] in (*SUITES, *TABLES)


def source_of(entry: Json, results: Path = RESULTS) -> Path:
    return results / f"{entry['table']}.csv" if is_ours(entry) else Path(entry["table"]).expanduser()


def files_of(kind: str, name: str, entry: Json, plot_formats: list[str]) -> list[str]:
    """Under the results folder."""
    formats = entry["formats"] or (["md", "tex"] if kind == "tables" else ["pdf", *plot_formats])
    return [f"{kind}/{name}.{suffix}" for suffix in dict.fromkeys(formats)]


def flattened(output: Path) -> Path:
    """The name under which `made_file` knows it. No other output has two dots."""
    return output.parents[1] / f"{output.parent.name}.{output.name}"


def wanted(config: Json, tables: Collection[str]) -> dict[tuple[str, str], Json]:
    """By kind and name, the entries that `all` makes: not those of a table that the config leaves out."""
    entries = (((kind, name), entry) for kind in SECTIONS for name, entry in config[kind].items())
    return {key: entry for key, entry in entries if entry["table"] in tables or not is_ours(entry)}


def remember(config: Json) -> None:
    """They are not in the manifests, where a new colour would have every table merged again."""
    entries = {kind: config[kind] for kind in SECTIONS}
    if any(entries.values()) or (RESULTS / LAST_CHOICES).exists():
        write_atomically(RESULTS / LAST_CHOICES, json.dumps(entries))


def entry_of(config: Json, output: Path) -> Json:
    kind, name = output.parent.name, output.stem
    if name not in config[kind]:
        fix = f"Did you mean `{nearest(name, config[kind])}`?" if config[kind] else "Add it to the config."
        raise BenchmarkError(f"{output}: `{kind}` has none named `{name}`. {fix}")
    if output.suffix[1:] not in FORMATS[kind]:
        raise BenchmarkError(f"{output}: the suffix must be one of {', '.join(FORMATS[kind])}.")
    check(kind, name, config[kind][name])
    return config[kind][name]


def _expected_columns(table: str) -> Iterator[str]:
    """Not all: a job may report any figure."""
    suites = sources(TABLES[table], SUITES) if table in TABLES else [table]
    yield from (column for suite in suites for column in (*SUITES[suite].columns, *SUITES[suite].naming))
    yield from _USUAL_COLUMNS
    with (
        suppress(OSError, csv.Error),
        (RESULTS / f"{table}.csv").open(encoding="utf-8", errors="replace") as file,
    ):
        yield from next(csv.reader(file), ())


def check(kind: str, name: str, entry: Json) -> None:
    """A missing file, or a slip in a column's name. Any other fault shows only once the table is there."""
    if not is_ours(entry):
        if not source_of(entry).is_file():
            raise BenchmarkError(f"`{kind}.{name}.table`: no file {shown(entry['table'])}. Check the path.")
        return
    expected = list(map(key_name, _expected_columns(entry["table"])))
    for role, given in choices_of(entry).columns_named():
        for column in map(key_name, given.split(",")):
            # In `p99_ms` or `tps_1024`, other digits make another column. So does the unit in `attention_ms`.
            alike = [each for each in expected if re.findall(r"\d+", each) == re.findall(r"\d+", column)]
            alike = [each for each in alike if not each.startswith(f"{column}_")]
            close = difflib.get_close_matches(column[:100], alike, n=1, cutoff=SLIP)
            if close and column not in expected and len(column) >= MIN_SLIP_CHARS:
                raise BenchmarkError(
                    f"`{kind}.{name}.{role}`: {entry['table']} has no column {shown(column)}. Did you mean "
                    f"`{close[0]}`? If it is a new column, first run with the target {source_of(entry)}."
                )
