"""Users' text, made fit for a terminal."""

import unicodedata

# Set for the jobs of a run that shows its own progress, so that they report only their failures.
PROGRESS_VARIABLE = "STEADYBENCH_SHOWS_PROGRESS"


def printable(text: str) -> str:
    """One line, with each control character spelled out, as in `\\x1b`."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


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
