"""Makes what a case reports fit for a record and a table. An odd value is dropped, and the note names it."""

import contextlib
import json
import numbers
from collections.abc import Collection, Mapping
from typing import Any

MAX_NAME_CHARACTERS = 200
MAX_TEXT_CHARACTERS = 2000  # of a message or a case's own note
MAX_NOTE_CHARACTERS = 5000  # with all that we add to it
MAX_VALUE_CHARACTERS = 10_000  # of one count or detail, as JSON
MAX_TOTAL_CHARACTERS = 50_000  # of a point's counts, and of its details
MAX_VALUES = 200
MAX_DEPTH = 16
MAX_NAMED = 8  # in a note
LEAST, MOST = 1e-100, 1e30  # beyond these, a rate or a logarithmic axis may overflow
# Under a key that starts like this, a mapping lists what was dropped from it on the way here.
DROPPED = "(dropped from) "
# Tables and plots calculate with these, whoever gives them.
AMOUNTS = (
    *("flops", "bytes", "tokens", "compile_ms", "first_call_ms", "kernel_ms", "energy_j"),
    *("gflops_per_s", "arithmetic_intensity", "pct_of_peak_compute", "pct_of_peak_bandwidth"),
)
# And they read these as text.
WORDS = ("harness_flags",)
# The columns that only we fill in.
RESERVED = frozenset(
    {
        *("case", "device", "status", "note", "flags", "checked", "hardware", "threads", "measured_at"),
        *("median_ms", "ci_low_ms", "ci_high_ms", "min_ms", "p90_ms", "p95_ms", "rounds", "samples"),
        *("first_call_ms", "peak_memory_mb", "steady_ms", "rank_ms"),
    }
)


class _Odd(Exception):
    """Why a value is dropped."""


def text(value: Any, limit: int = MAX_TEXT_CHARACTERS) -> str:
    """Anything as text that JSON, a CSV file and a font can take."""
    try:
        whole = str(value)
    except Exception:
        whole = f"<{type(value).__name__}>"
    safe = whole[: limit + 1].encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    return safe if len(safe) <= limit else f"{safe[: limit - 3]}..."


def _scalar(value: Any) -> Any:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Number):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    with contextlib.suppress(TypeError):  # a complex number
        return float(value)  # type: ignore[arg-type]
    return value


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and (value == 0 or LEAST <= value <= MOST)


def _small(value: Any) -> Any:
    """`value` in JSON's types. It gives up early, as the value may be vast or contain itself."""
    room = MAX_VALUE_CHARACTERS

    def convert(item: Any, depth: int) -> Any:
        nonlocal room
        item, room = _scalar(item), room - 1
        if depth > MAX_DEPTH:
            raise _Odd("is nested too deeply")
        if room < 0 or (isinstance(item, int) and abs(item) > 1e300):
            raise _Odd("is too large")
        if isinstance(item, Mapping):
            return {convert(text(key), depth): convert(each, depth + 1) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [convert(each, depth + 1) for each in item]
        if not isinstance(item, int | float | None):
            room -= len(item := text(item, MAX_VALUE_CHARACTERS))
        return item

    converted = convert(value, 0)
    if room < 0 or (isinstance(converted, list | dict) and len(json.dumps(converted)) > MAX_VALUE_CHARACTERS):
        raise _Odd("is too large")
    return converted


def _cell(name: str, value: Any, amounts: Collection[str], reserved: Collection[str]) -> Any:
    if name in reserved:
        raise _Odd("is the name of one of steadybench's columns")
    if not name.strip():
        raise _Odd("is not a name")
    if name in WORDS and isinstance(_small(value), int | float | list | dict):
        raise _Odd("is not text")
    if name in amounts and value is not None and not _is_amount(_scalar(value)):
        raise _Odd(f"is {' '.join(text(repr(_small(value)), 30).split())}, not a number from 0 to {MOST:g}")
    return _small(value)


def cells(
    given: Any, what: str, amounts: Collection[str] = AMOUNTS, reserved: Collection[str] = RESERVED
) -> dict[str, Any]:
    """What can be kept of a mapping, with the reasons for the rest under DROPPED."""
    if not isinstance(given, Mapping):
        reason = f"{what} is of type {type(given).__name__}, not a mapping"
        return {} if given is None else {DROPPED + what: [reason]}
    kept: dict[str, Any] = {}
    dropped, room = list[str](), MAX_TOTAL_CHARACTERS
    amounts = {text(name, MAX_NAME_CHARACTERS) for name in amounts}
    for key, value in given.items():
        name = text(key, MAX_NAME_CHARACTERS)
        if name.startswith(DROPPED) and isinstance(value, list):
            dropped += map(text, value)
            continue
        try:
            value = _cell(name, value, amounts, reserved)
        except Exception as error:  # a user's object may raise anything
            dropped.append(f"`{name}` {error if isinstance(error, _Odd) else 'cannot be read'}")
            continue
        room -= len(str(value))
        if room < 0 or len(kept) == MAX_VALUES:
            dropped.append(f"`{name}` and those after it are more than a row can hold")
            break
        kept[name] = value
    return kept | ({DROPPED + what: dropped} if dropped else {})


def _whole(value: Any) -> int:
    return int(number) if _is_amount(number := _scalar(value)) else 0


def sound(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `BenchmarkResult`, as a record can always hold them. Sound ones come back unchanged."""
    work = fields["workload"] if isinstance(fields["workload"], Mapping) else {}
    rated = [name for name in fields["rated"] if not isinstance(work.get(name), bool)]
    reserved = RESERVED.union(map(text, fields["readings"]))
    mappings = {
        # `N` is a param, which may be any number.
        "workload": cells(fields["workload"], "workload", {*AMOUNTS, *rated} - {"N"}, reserved),
        "details": cells(fields["details"], "details", AMOUNTS, reserved),
        "readings": cells(fields["readings"], "readings", fields["readings"], ()),
    }
    dropped = [reason for what, mapping in mappings.items() for reason in mapping.pop(DROPPED + what, ())]
    mappings["readings"] = {name: value for name, value in mappings["readings"].items() if value is not None}
    notes = [text(fields["notes"] or "", MAX_NOTE_CHARACTERS)]
    if dropped:
        more = f", and {len(dropped) - MAX_NAMED} more" if len(dropped) > MAX_NAMED else ""
        said = text(f"dropped: {', '.join(dropped[:MAX_NAMED])}{more}")
        notes = [text(notes[0], MAX_NOTE_CHARACTERS - len(f"; {said}")), said]
    status, samples = fields["status"], [float(sample) for sample in fields["samples_ms"]]
    if odd := [sample for sample in samples if not (sample and _is_amount(sample))]:
        status, samples, notes = "error", [], [f"the timer read {odd[0]:g} ms a call, which cannot be a time"]
    calls = _scalar(fields["calls_per_sample"])
    return {
        **fields,
        **{name: text(fields[name], MAX_NAME_CHARACTERS) for name in ("case", "group", "mode")},
        **{name: bool(fields[name]) for name in ("retry", "checked")},
        **mappings,
        "status": status,
        "notes": "; ".join(filter(None, notes)),
        "warmup": _whole(fields["warmup"]),
        "repeats": len(samples),
        "calls_per_sample": calls if _is_amount(calls) else None,
        "samples_ms": samples,
        "rated": [name for name in rated if _is_amount(mappings["workload"].get(name))],
    }
