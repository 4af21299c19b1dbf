"""The config: its keys, and the layers that it is read from."""

import contextlib
import json
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import (
    BadValue,
    Schema,
    Setting,
    UnknownKey,
    boolean,
    choice,
    integer,
    key_name,
    list_of,
    parse_section,
    positive_number,
)
from steadybench.files.text import read_settings
from steadybench.measure.devices import Device
from steadybench.pipeline import custom
from steadybench.pipeline.found import AUTO, parse_declared
from steadybench.pipeline.given import read_assignment
from steadybench.pipeline.misplaced import reworded
from steadybench.pipeline.registry import CALIBRATION, DEFAULT_SUITES, SUITES
from steadybench.runner.crew import DEFAULT_TIMEOUT_S

DEFAULT_FILE = Path("config/config.yaml")
PLOT_FORMATS = ("png", "svg", "pdf")
MAX_ROUNDS = 100

_suite_name = choice(*(name for name in SUITES if name != CALIBRATION))
_SAMPLED = [
    name for name, suite in SUITES.items() if suite.timed and not suite.paired and name != CALIBRATION
]


def _sampled_suites(value: Any) -> list[str]:
    """Their names, or true for all."""
    with contextlib.suppress(ValueError):
        return list(_SAMPLED) if boolean(value) else []
    return list_of(choice(*_SAMPLED), allow_empty=True, split=True)(value)


SCHEMA: Schema = {
    "suites": Setting(
        DEFAULT_SUITES,
        list_of(_suite_name, allow_empty=True, split=True),
        "what to run; some others join when they are given input",
    ),
    "devices": Setting(
        [Device()],
        parse_declared,
        "cpu (if unset), cuda:0, tpu:0, {name, kind, index, threads, resources}, or auto: all that this machine has",
        suggested=[AUTO],
    ),
    "rounds": Setting(
        3, integer(1, MAX_ROUNDS), "fresh processes for each point; an interval needs two or more"
    ),
    "remeasure": Setting(
        "none", choice("none", "flagged"), "flagged: measure the flagged points again, and no others"
    ),
    "timeout_s": Setting(DEFAULT_TIMEOUT_S, positive_number, "seconds that one point may take"),
    "strict": Setting(False, boolean, "exit non-zero, after writing everything, if a point failed"),
    "calibrate": Setting(
        True, boolean, "measure each device's limits, for the roofline and the rows' shares of them"
    ),
    "cold_l2": Setting(
        [], _sampled_suites, "suites whose calls on a GPU each find its L2 cache flushed; true: all"
    ),
    "energy": Setting(
        None, _sampled_suites, "suites that take a GPU's energy, at a second a point; default: all but sparse"
    ),
    "plot_formats": Setting(["png"], list_of(choice(*PLOT_FORMATS), split=True), "png, svg, pdf"),
    **custom.SECTIONS,
    **{name: setting for suite in SUITES.values() for name, setting in suite.settings.items()},
    **{name: suite.section for name, suite in SUITES.items() if suite.section},
}


def parse_config(given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return parse_section(given, SCHEMA)
    except (UnknownKey, BadValue) as error:
        raise BenchmarkError(reworded(error, SCHEMA)) from error


def _overlay(base: Mapping[str, Any], layer: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        name = key_name(key)
        section = schema[name]
        merged[name] = (
            value if isinstance(section, Setting) else _overlay(base.get(name, {}), value or {}, section)
        )
    return merged


def load_config(
    files: Iterable[Path] = (), overrides: Mapping[str, Any] | None = None, assignments: Iterable[str] = ()
) -> dict[str, Any]:
    """`config/config.yaml` if it exists, under `files`, `overrides` and the `KEY=VALUE`s. An error names its layer."""
    layers: list[tuple[object, Mapping[str, Any]]] = [
        *((path, read_settings(path)) for path in (*filter(Path.exists, [DEFAULT_FILE]), *files)),
        ("--config", overrides or {}),
        *(("--config", read_assignment(entry)) for entry in assignments),
    ]
    merged: dict[str, Any] = {}
    for origin, layer in layers:
        try:
            parse_config(layer)
        except BenchmarkError as error:
            raise BenchmarkError(f"{origin}: {error}") from error
        merged = _overlay(merged, layer, SCHEMA)
    return parse_config(merged)


def _template_lines(schema: Schema, indent: str = "") -> Iterable[str]:
    for name, setting in schema.items():
        if isinstance(setting, Setting):
            value = json.dumps(
                setting.suggested or setting.default, default=lambda device: device.name
            ).replace('"', "")
            yield from textwrap.wrap(
                setting.help, 110, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# "
            )
            yield f"{indent}{name}: {value}"
        else:
            yield f"{indent}{name}:"
            yield from _template_lines(setting, indent + "  ")
        if not indent:
            yield ""


def template() -> str:
    """A commented config that holds every default."""
    head = [
        "# steadybench's settings, at their defaults but for `engines` and `devices`. Each may be null or left out.",
        "",
    ]
    return "\n".join([*head, *_template_lines(SCHEMA)])
