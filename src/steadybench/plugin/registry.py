"""Finds what the entry points offer. steadybench's own are entry points too."""

import functools
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar, get_args, get_origin

from steadybench.errors import warn
from steadybench.files.bundle import bundle
from steadybench.files.settings import Parser, choice, parse_section
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json
from steadybench.plugin.kinds import Backend, Derived, Engine, Format, Suite

GROUPS = {Suite: "suites", Engine: "engines", Format: "formats", Backend: "backends"}
NAME_PATTERN = r"[a-z][a-z0-9_]*"  # a name becomes a config key, a rule and a file
ENGINE_NAME_PATTERN = r"[a-z][a-z0-9_.-]*"  # as their makers spell them
Kind = TypeVar("Kind", Suite, Engine, Format, Backend)
Library = TypeVar("Library", Engine, Backend)


@dataclass(frozen=True)
class Installed(Generic[Kind]):
    working: dict[str, Kind]
    broken: dict[str, str]  # the cause, for the rows that it costs


def is_own(code: str) -> bool:
    """Whether "module" or "module:name" is a part of steadybench."""
    return re.split("[.:]", code)[0] == "steadybench"


@functools.cache
def _entry_points() -> list[EntryPoint]:
    """Ours first. A checkout's are read from its own file, since it need not be installed."""
    groups = {f"steadybench.{group}" for group in GROUPS.values()}
    everything = entry_points()
    found = [point for group in groups for point in everything.select(group=group)]
    own = [point for point in found if is_own(point.value)]
    if (project := bundle() / "pyproject.toml").is_file():
        declared = tomllib.loads(project.read_text("utf-8"))["project"]["entry-points"]
        own = [EntryPoint(name, value, group) for group in groups for name, value in declared[group].items()]
    return own + sorted((point for point in found if not is_own(point.value)), key=lambda point: point.value)


def modules_beside(module: str) -> set[str]:
    """The top-level modules that were installed together with a plug-in's top-level `module`."""
    names = {module}
    for point in _entry_points():
        files = point.dist.files if point.dist and not is_own(point.value) else None
        shipped = {file.parts[0].partition(".")[0] for file in files or () if file.suffix in (".py", ".so")}
        names |= shipped if module in shipped else set()
    return names - {""}


def blame(what: str, error: BaseException) -> str:
    return f"{what} is broken ({type(error).__name__}: {error}). Mend or uninstall its package."


def _load(point: EntryPoint, kind: type[Kind]) -> Kind:
    offered = point.load()
    if not isinstance(offered, kind):
        raise TypeError(f"it is a {type(offered).__name__}, and must be a steadybench.plugin.{kind.__name__}")
    if offered.name != point.name:
        raise ValueError(f"it calls itself {offered.name!r}, and must have its entry point's name")
    return _well_typed(offered)


def _well_typed(offered: Kind) -> Kind:
    """A slip such as a tuple that lacks its comma would otherwise stop every command later."""
    field: Any
    for field in fields(offered):
        value, many = getattr(offered, field.name), get_origin(field.type) is tuple
        each, items = (get_args(field.type)[0], value) if many else (field.type, [value])
        for item in items if isinstance(items, tuple | list) else [None]:
            if each in (str, int, Derived, str | None) and not isinstance(item, each):
                wanted = "a tuple of " * many + getattr(each, "__name__", "str")
                raise TypeError(f"its `{field.name}` is {value!r:.60}, and must be {wanted}")
    if isinstance(offered, Engine):  # each raises for what is not a mapping, or not a Setting
        dict(offered.dtypes)
        parse_section({}, offered.settings)
    if isinstance(offered, Suite):  # each raises for what is not a Setting, or not a function's name
        parse_section({}, {**offered.settings, offered.name: offered.section})
        for product in (*offered.tables, *offered.plots):
            is_own(product.function)
    return offered


_installed: dict[type, Any] = {}


def installed(kind: type[Kind]) -> Installed[Kind]:
    if kind not in _installed:
        found: Installed[Kind] = Installed({}, {})
        for point in _entry_points():
            if point.group != f"steadybench.{GROUPS[kind]}":
                continue
            what = f"the plug-in {point.name} ({point.value})"
            pattern = ENGINE_NAME_PATTERN if kind is Engine else NAME_PATTERN
            if point.name in (*found.working, *found.broken) or not re.fullmatch(pattern, point.name):
                warn(f"{what} is left out: its name must be new, and match {pattern}.")
                continue
            try:
                found.working[point.name] = _load(point, kind)
            except (Exception, SystemExit) as error:
                if is_own(point.value):
                    raise
                found.broken[point.name] = blame(what, error)
                warn(found.broken[point.name])
        _installed[kind] = found
    return _installed[kind]


def on_device(stand_in: Library, device: Device, noun: str) -> tuple[Library, Json, str | None]:
    """The plug-in of that kind and name, what it adds to a key, and what is wrong with it.

    `stand_in` takes the place of one that cannot be loaded.
    """
    found = installed(type(stand_in))
    offered = found.working.get(stand_in.name, stand_in)
    try:
        return offered, {**offered.identity(device)}, found.broken.get(offered.name)
    except (Exception, SystemExit) as error:
        return offered, {}, blame(f"the {noun} {offered.name}", error)


def is_plugged_in(suite: Suite) -> bool:
    """Whether it comes from another package."""
    own = (point for point in _entry_points() if point.group == "steadybench.suites" and is_own(point.value))
    return all(point.name != suite.name for point in own)


def named(kind: type[Kind], aliases: Iterable[tuple[str, str]] = ()) -> Parser:
    """Parses a plug-in's name. A broken one may be named too: its rows then say what is wrong."""
    return lambda value: choice(*installed(kind).working, *installed(kind).broken, aliases=dict(aliases))(
        value
    )
