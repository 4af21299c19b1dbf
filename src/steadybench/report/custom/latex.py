"""A booktabs table that compiles on its own, and also as a paper's `\\input`."""

import itertools
import re
import unicodedata

from steadybench.files.terminal import printable
from steadybench.report.custom.grid import Cell, Column, Grid

# Only what LaTeX has without a further package, in its default font encoding.
_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after `\\`, these would be its arguments
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"`": r"\textasciigrave{}", "†": r"$\dagger$", "±": r"$\pm$", "µ": r"$\mu$", "°": r"$^\circ$"},
    **{
        "\N{EN DASH}": "{--}",
        "\N{EM DASH}": "{---}",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
        "…": r"\dots{}",
    },
    **{"\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{LEFT SINGLE QUOTATION MARK}": "`", "“": "``", "”": "''"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
    **{"≤": r"$\leq$", "≥": r"$\geq$", "→": r"$\to$", "²": r"$^2$", "³": r"$^3$"},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]+)")
_ALONE = r"""% Needs booktabs. Use \input, or copy the table: the other lines act only if this file is compiled alone.
\expandafter\ifx\csname @nodocument\endcsname\relax\else\documentclass{article}\usepackage{booktabs}
\usepackage[PAPER,margin=1cm]{geometry}\pagestyle{empty}\def\steadybenchend{\end{document}}\begin{document}\fi"""
_END = r"\csname steadybenchend\endcsname"


def _character(character: str) -> str:
    if character in _SIGNS or character.isascii():
        return _SIGNS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if "\u03b1" <= character <= "\u03c9" and (greek := _GREEK.fullmatch(unicodedata.name(character))):
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def escaped(text: str) -> str:
    """Hyphens and apostrophes stay apart, where TeX would join them."""
    pieces = re.split(r"(?<=-)(?=-)|(?<=')(?=')", printable(unicodedata.normalize("NFC", text)))
    return "{}".join("".join(map(_character, piece)) for piece in pieces)


def _figure(text: str) -> str:
    text = re.sub(r"e(-?\d+)", r"$\\times10^{\1}$", re.sub(r"(?<!e)-", "$-$", text))
    return text.replace("\N{EN DASH}", "--").replace("±", r"$\pm$")


def _width(column: Column) -> int:
    """A column with intervals is two, so that its figures line up."""
    return 1 + any(cell.interval or cell.marks for cell in column.cells)


def _cell(cell: Cell, width: int) -> str:
    text = _figure(cell.text) if cell.is_figure else escaped(cell.text)
    interval = cell.interval and f"\\,{{\\scriptsize{_figure(cell.interval)}}}"
    if width == 1:
        return text
    return f"{text} & {interval}{escaped(cell.marks)}" if cell.is_figure else _span(width, text)


def _span(width: int, text: str) -> str:
    return text if width == 1 else f"\\multicolumn{{{width}}}{{c}}{{{text}}}"


def _group_lines(grid: Grid) -> list[str]:
    cells, rules, start = [], "", 1
    for group, own in itertools.groupby(grid.columns, lambda column: column.group):
        width = sum(map(_width, own))
        cells.append(_span(width, escaped(group)))
        rules += f"\\cmidrule(lr){{{start}-{start + width - 1}}}" * bool(group)
        start += width
    return [" & ".join(cells) + r" \\", rules] if rules else []


def _paper(grid: Grid) -> str:
    """Room for the whole table on one page, up to the largest that TeX has."""
    characters = sum(
        3 + max(len(column.heading), *(len(cell.text + cell.interval) for cell in column.cells))
        for column in grid.columns
    )
    characters += sum(map(len, {column.group for column in grid.columns})) // 2
    width, height = min(max(18, 2 + 0.2 * characters), 500), min(8 + 0.45 * len(grid.lines), 500)
    return f"paperwidth={width:.0f}cm,paperheight={height:.0f}cm"


def latex(grid: Grid, name: str, with_notes: bool = True) -> str:
    """`name` gives the label."""
    widths = list(map(_width, grid.columns))
    kinds = ("r@{}l" if _width(column) == 2 else "r" if column.is_number else "l" for column in grid.columns)
    label = re.sub(r"[^A-Za-z0-9_-]", "-", name)
    notes = escaped(" ".join(grid.notes)) if with_notes else ""
    lines = [
        _ALONE.replace("PAPER", _paper(grid)),
        r"\begin{table}[htbp]",
        r"\centering",
        grid.title and f"\\caption{{{escaped(grid.title)}}}\\label{{tab:{label}}}\\smallskip",
        f"\\begin{{tabular}}{{{''.join(kinds)}}}",
        r"\toprule",
        *_group_lines(grid),
        " & ".join(_span(_width(column), escaped(column.heading)) for column in grid.columns) + r" \\",
        r"\midrule",
        *(" & ".join(map(_cell, line, widths)) + r" \\" for line in grid.lines),
        r"\bottomrule",
        r"\end{tabular}",
        notes and f"\\par\\smallskip{{\\footnotesize {notes}\\par}}",
        r"\end{table}",
        _END,
    ]
    return "\n".join(filter(None, lines)) + "\n"
