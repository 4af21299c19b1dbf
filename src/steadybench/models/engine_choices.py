"""The config's `engines`, `dtypes` and `engine_settings`, whose values are whatever the installed engines offer."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import Setting, UnknownKey, choice, list_of, parse_section
from steadybench.files.terminal import shown
from steadybench.measure.suite import Json
from steadybench.plugin.kinds import Engine
from steadybench.plugin.registry import installed, named
from steadybench.report.formats import SPELLINGS

AUTO = "auto"
USUAL_DTYPES = ("float32", "bfloat16", "float16", "int8", "int4")
MAX_COMBINATIONS = 1000  # of one engine's settings


def engine_name(value: Any, *others: str) -> str:
    """`llama_cpp` and `llamacpp` are `llama.cpp` too."""
    spellings = [
        (re.sub(r"[._-]", mark, name), name)
        for name in installed(Engine).working
        for mark in ("_", "-", ".", "")
    ]
    exact = [(name, name) for name in (*installed(Engine).working, *others)]
    return named(Engine, aliases=[*spellings, *exact])(value)


def _dtype(value: Any) -> str:
    own = (name for engine in installed(Engine).working.values() for name in engine.dtypes)
    return choice(*dict.fromkeys([*USUAL_DTYPES, *own]), aliases=SPELLINGS)(value)


def _engine_settings(given: Any) -> dict[str, dict[str, list[Any]]]:
    """For each engine, the values of each setting that is given."""
    if not isinstance(given, Mapping):
        raise ValueError(
            f"expected engines with their settings, such as {{llama.cpp: {{cache_type: q8_0}}}}, got {shown(given)}"
        )
    found: dict[str, dict[str, list[Any]]] = {}
    for key, values in given.items():
        if owners := [name for name, each in installed(Engine).working.items() if key in each.settings]:
            raise ValueError(f"`{key}` belongs under its engine, as in {{{owners[0]}: {{{key}: ...}}}}")
        if (name := engine_name(key)) in found:
            raise ValueError(f"{name} is given twice; keep one")
        if (engine := installed(Engine).working.get(name)) is None:
            continue  # it is broken, and its rows say so
        if values and not engine.settings:
            raise ValueError(f"the engine {name} has no settings")
        schema = {
            key: Setting(None, list_of(each.parse, split=True), "") for key, each in engine.settings.items()
        }
        try:
            parsed = parse_section(values, schema, f"{name}.")
        except UnknownKey as error:
            raise ValueError(
                f"{name} has no setting {shown(error.name)}; it has {', '.join(schema)}"
            ) from error
        except BenchmarkError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        found[name] = {key: each for key, each in parsed.items() if each is not None}
        if math.prod(map(len, found[name].values())) > MAX_COMBINATIONS:
            raise ValueError(f"{name} gets over {MAX_COMBINATIONS:,} combinations; shorten its lists")
    return found


def combinations(given: Mapping[str, list[Any]]) -> Iterator[Json]:
    return (dict(zip(given, values, strict=True)) for values in itertools.product(*given.values()))


def label(settings: Json) -> str:
    """For the column `settings`."""
    words = {
        name: ("on" if value else "off") if isinstance(value, bool) else value
        for name, value in settings.items()
    }
    return " ".join(f"{name}={word}" for name, word in words.items())


SETTINGS = {
    "engines": Setting(
        ["xla"],
        list_of(lambda value: engine_name(value, AUTO), split=True),
        "xla (if unset), native, transformers, torch-compile, llama.cpp, onnxruntime, openvino, a plug-in's, or "
        "auto: native on a CPU with a compiler, else xla",
        suggested=[AUTO],
    ),
    "dtypes": Setting(
        ["float32"],
        list_of(_dtype, split=True),
        f"{', '.join(USUAL_DTYPES)}, or an engine's own, such as q4_k_m",
    ),
    "engine_settings": Setting(
        {}, _engine_settings, "by engine; a list is swept, as in {llama.cpp: {flash_attention: [on, off]}}"
    ),
}
