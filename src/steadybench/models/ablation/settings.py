"""The section `architectures`, as far as it can be checked without its base."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steadybench.files import numbers
from steadybench.files.settings import (
    Parser,
    Schema,
    Setting,
    boolean,
    choice,
    integer,
    key_name,
    list_of,
    text,
)
from steadybench.files.terminal import shown
from steadybench.measure.suite import Json
from steadybench.models.ablation.columns import SIZES, is_taken

NAME = "architectures"
MAX_ARCHITECTURES = 1000
MAX_WORD = 60  # characters in a key or a value, which become part of a name
MIN_TARGET = 1000  # a smaller count is taken for one that lacks its unit
ATTENTION_KINDS = ("mha", "gqa", "mqa", "mla")
_PARSERS: dict[str, Parser] = {
    **dict.fromkeys((*SIZES, "head_size", "mlp_dim"), integer()),
    "attention": choice(*ATTENTION_KINDS),
    "ffn": choice("mlp", "moe", aliases={"dense": "mlp"}),
    "norm": choice("layernorm", "rmsnorm"),
    "pos_encoding": choice("rotary", "absolute", "learned", "none", aliases={"rope": "rotary"}),
}
# `--config` leaves these as text.
_WORDS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_WORDS_AND_NULL = {**_WORDS, "null": None, "~": None}
_INSTEAD = {
    "type": "Vary `attention`",
    "moe": "Vary `ffn: [mlp, moe]`",
    "window": "Vary `context_window` or `sliding_window`",
    "dtype": "List them in `dtypes`",
    "engine": "List them in `engines`",
    "context": "List them in `decode.contexts`, or vary `max_context`",
    "batch_size": "List them in `batch.sizes`",
}
_TOGETHER = "to vary keys together, write `dim, n_heads: [[256, 4], [512, 8]]`"
_NAMED = "to name each choice, write `size: {small: {dim: 256}, large: {dim: 512}}`"


@dataclass(frozen=True)
class Choice:
    """One value of an entry of `vary`."""

    cells: Json  # what its rows and its name show
    changes: Json  # to the base
    unshown: tuple[str, ...] = ()  # the keys behind a named choice


def plain_value(value: Any) -> Any:
    """As JSON holds it, whichever way it was typed."""
    if isinstance(value, Mapping):
        return {str(key): plain_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    if isinstance(value, str | numbers.Typed) and re.fullmatch(
        r"[1-9]\d{0,2}(\.000|([, ]\d{3})+)", str(value)
    ):
        raise ValueError(f"{shown(value)} is ambiguous; write it in plain digits")
    if isinstance(value, str):
        word = value.strip()
        if re.fullmatch(r"-?\d{1,18}", word):
            return int(word)
        if re.fullmatch(r"-?\d{1,18}(\.\d+)?(e-?\d{1,2})?", word):
            return float(word)
        return _WORDS_AND_NULL.get(word.lower(), word.encode(errors="replace").decode())
    if value is None or (isinstance(value, int | float) and abs(value) < 1 << 63):
        return numbers.plain(value)
    raise ValueError(f"{shown(value)} is no value for a model's config")


def _by_key(given: Mapping[Any, Any]) -> dict[str, Any]:
    values = {key_name(key): value for key, value in given.items()}
    if len(values) < len(given):
        raise ValueError("a key is given twice; keep one")
    return values


def _base(given: Any) -> str | dict[str, Any]:
    if isinstance(given, list | tuple):
        raise ValueError("expected one config or one path, got a list")
    return plain_value(_by_key(given)) if isinstance(given, Mapping) else text(given)


def _key(given: Any) -> str:
    if not re.fullmatch(rf"[a-z][a-z0-9_]{{0,{MAX_WORD}}}", key := key_name(given)):
        raise ValueError(f"{shown(given)} is no key of a model's config")
    return key


def _column(given: Any) -> str:
    if is_taken(key := _key(given)):
        fix = _INSTEAD.get(key, "Vary a key of the model, or give named choices another heading")
        raise ValueError(f"`{key}` is a column that the tables have already. {fix}")
    return key


def _shown_word(word: str) -> str:
    if not (word.isprintable() and 0 < len(word) <= MAX_WORD):
        raise ValueError(f"{shown(word)} must be 1 to {MAX_WORD} plain characters, as it is part of a name")
    return word


def _value(key: str, given: Any) -> Any:
    value = _PARSERS.get(key, plain_value)(given)
    return None if key not in _PARSERS and str(value).lower() == "none" else value


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        raise ValueError(f"{shown(value)} is more than one value; {_TOGETHER}; {_NAMED}")
    return "none" if value is None else _shown_word(value) if isinstance(value, str) else value


def _listed(keys: list[str], given: Any) -> list[Choice]:
    if given is None or given == []:
        raise ValueError("it has no values; add some, or remove the key")
    if len(keys) == 1:
        rows = [[each] for each in list_of(lambda each: _value(keys[0], each), split=True)(given)]
    elif isinstance(given, list) and all(isinstance(row, list) and len(row) == len(keys) for row in given):
        rows = [list(map(_value, keys, row)) for row in given]
    else:
        raise ValueError(f"expected lists of {len(keys)} values each; {_TOGETHER}")
    distinct = {repr(row): dict(zip(keys, row, strict=True)) for row in rows}.values()
    return [Choice({key: _cell(value) for key, value in own.items()}, own) for own in distinct]


def _meant(heading: str, name: Any) -> dict[str, Any]:
    """A choice that is named `attention=mla` must be MLA."""
    with contextlib.suppress(KeyError, ValueError):
        return {heading: _PARSERS[heading](name)}
    return {}


def _named(heading: str, given: Mapping[Any, Any]) -> list[Choice]:
    if not (given and all(isinstance(each, Mapping | None) for each in given.values())):
        raise ValueError(f"expected a list of values; {_NAMED}")
    if heading in SIZES:
        raise ValueError("that column holds numbers, so give these choices another heading, such as `size`")
    choices = []
    for name, values in given.items():
        changes = {_key(key): _value(key, value) for key, value in _by_key(values or {}).items()}
        meant = _meant(heading, name)
        unshown = tuple(key for key, value in changes.items() if (key, value) not in meant.items())
        choices.append(Choice({heading: _shown_word(str(name))}, meant | changes, unshown))
    return choices


def _vary(given: Any) -> list[list[Choice]]:
    """The choices of each entry."""
    if not isinstance(given, Mapping):
        raise ValueError(f"expected keys with their values, such as {{dim: [256, 512]}}, got {shown(given)}")
    axes, seen = [], set()
    for heading, values in given.items():
        keys = [_column(key) for key in str(heading).strip("()[]").split(",")]
        for key in keys:
            if key in seen:
                raise ValueError(f"`{key}` is given twice; keep one")
            seen.add(key)
        try:
            is_named = isinstance(values, Mapping) and len(keys) == 1
            axes.append(_named(keys[0], values) if is_named else _listed(keys, values))
        except ValueError as error:
            raise ValueError(f"`{', '.join(keys)}`: {error}") from error
    if math.prod(map(len, axes)) > MAX_ARCHITECTURES:
        raise ValueError(f"it gives over {MAX_ARCHITECTURES:,} combinations; shorten its lists")
    return axes


def _match(given: Any) -> bool | int | list[str]:
    with contextlib.suppress(ValueError):
        return boolean(given)
    word = "" if isinstance(given, list) else str(given).strip().lower().replace("_", "")
    if not word[:1].isdigit():
        return list_of(_key, split=True)(given)
    count = re.fullmatch(r"(\d{1,15}(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmb]?)", word)
    amount = float(count[1]) * 1000 ** " kmb".index(count[2] or " ") if count else 0
    if amount < MIN_TARGET:
        raise ValueError(f"expected true, a count such as 25M or 1.5B, or varied keys, got {shown(given)}")
    return round(amount)


SECTION: dict[str, Setting] = {
    "base": Setting(
        None, _base, "a DantinoX or Hugging Face config: inline, its file or folder, or hf:ORG/NAME"
    ),
    "vary": Setting(
        None, _vary, "each combination is timed, as in {attention: [mha, gqa, mla], dim: [256, 512]}"
    ),
    "match_params": Setting(
        False,
        _match,
        "true: as many parameters as the base; a count, such as 25M; or the keys to match across",
    ),
    "match_by": Setting(
        ["mlp_dim"],
        list_of(choice("mlp_dim", "dim", "num_blocks"), split=True),
        "what matching adjusts, in this order: mlp_dim, dim or num_blocks",
    ),
    "match_active": Setting(False, boolean, "match the parameters that one token uses, and not all experts'"),
}
SETTINGS: Schema = {NAME: SECTION}


def has_sweep(config: Json) -> bool:
    return any(config[NAME][key] != setting.default for key, setting in SECTION.items())


def without_sweep(config: Json) -> dict[str, Any]:
    return {**config, NAME: {key: setting.default for key, setting in SECTION.items()}}
