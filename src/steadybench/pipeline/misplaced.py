"""Tells where in the config a key belongs."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from steadybench.files.settings import BadValue, Schema, Setting, UnknownKey, key_name

CLOSE = 0.8  # difflib's ratio for a slip of the keyboard
MAX_DEPTH = 4


def _inner(setting: Setting) -> Schema:
    """The keys of an entry, such as a device. Only its parser knows them, and names them when it refuses one."""
    with suppress(Exception):  # it takes no keys
        try:
            setting.parse({"": None})
        except UnknownKey as error:
            return error.schema
    return {}


def _paths(schema: Schema, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, entry in schema.items():
        yield (*above, name)
        if len(above) < MAX_DEPTH:
            yield from _paths(_inner(entry) if isinstance(entry, Setting) else entry, (*above, name))


def _homes(name: str, paths: list[tuple[str, ...]]) -> str:
    def home(path: tuple[str, ...]) -> str:
        if len(path) == 1:
            return "at the top level, with no indent"
        return f"under `{path[-2]}:` (`{'.'.join(path)}`)"

    homes = [home(path) for path in paths if name in (path[-1], ".".join(path))]
    homes += [home(path) for path in paths if homes and len(path) > 1 and name == "_".join(path)]
    return f"`{name.rpartition('.')[2]}` belongs {', or '.join(homes)}." if homes else ""


def reworded(error: UnknownKey | BadValue, schema: Schema) -> str:
    """The error's message, with the place of a key that `schema` has elsewhere."""
    paths = list(_paths(schema))
    if isinstance(error, BadValue):  # a key that is indented too far becomes the value of the one above
        entries = error.value if isinstance(error.value, list) else [error.value]
        keys = (key_name(key) for entry in entries if isinstance(entry, Mapping) for key in entry)
        # The keys of entries, such as `name`, are too common to be told a home.
        in_sections = [path for path in paths if len(path) == 1 or not isinstance(schema[path[0]], Setting)]
        found = (_homes(key, [path for path in in_sections if len(path) <= 2]) for key in keys)
        return str(error) if _inner(error.setting) else f"{error} {next(filter(None, found), '')}".strip()
    name = error.name[:100]
    is_slip = bool(difflib.get_close_matches(name, list(error.schema), cutoff=CLOSE))
    if homes := _homes(name, paths):
        return f"{error} Otherwise, {homes}" if is_slip and "." not in name else f"{error.cause} {homes}"
    known = {path[-1] for path in paths}
    similar = difflib.get_close_matches(name.rpartition(".")[2], known, n=1, cutoff=CLOSE)
    similar += sorted(each for each in known if each.endswith(f"_{name}"))
    joined = [".".join(path) for path in paths]
    similar = difflib.get_close_matches(name.replace("_", "."), joined, n=1, cutoff=0.9) or similar
    if similar and not is_slip:
        return f"{error.cause} The nearest is elsewhere: {_homes(similar[0], paths)}"
    return str(error)
