"""Users' text, made fit for a terminal, a message, a page or a plot."""

import re
import reprlib
import unicodedata

# Set for the jobs of a run that shows its own progress, so that they report only their failures.
PROGRESS_VARIABLE = "STEADYBENCH_SHOWS_PROGRESS"
_UNSEEN = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 3, 80, 80


def _escaped(character: str) -> str:
    return ascii(character)[1:-1]


def visible(text: str) -> str:
    """For a page or a plot: spells out what XML forbids or what turns text around, and keeps the lines."""
    return _UNSEEN.sub(lambda found: _escaped(found[0]), text)


def printable(text: str) -> str:
    """One line, with each control character spelled out, as in `\\x1b`."""
    return "".join(each if each.isprintable() else _escaped(each) for each in text)


def clipped(text: str, length: int = 600) -> str:
    """For a message, whose cause comes first and whose fix comes last."""
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"


def shown(value: object) -> str:
    """`repr` for a message. It stays short and quick however large the value is."""
    if isinstance(value, list | dict):  # reprlib bounds no subclass
        value = list(value) if isinstance(value, list) else dict(value)
    return clipped(_BRIEF.repr(value), 160)


def width(text: str) -> int:
    """In a terminal's columns."""
    return sum(
        0 if unicodedata.combining(each) else 2 if unicodedata.east_asian_width(each) in "WF" else 1
        for each in text
    )


def shortened(text: str, columns: int) -> str:
    """Without its middle, as names often differ only at one end."""
    kept = min(len(text), columns)
    short = text
    while width(short) > columns and kept:
        kept -= 1
        short = f"{text[: (kept + 1) // 2]}..{text[len(text) - kept // 2 :]}"
    return short
