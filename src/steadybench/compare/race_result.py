"""What `race` returns."""

import html
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from steadybench.compare.ranking import Ranking
from steadybench.compare.render import text_table
from steadybench.compare.render_ranking import cells, conclusion
from steadybench.files.terminal import printable

HEADINGS = ("rank", "function", "time", "ratio", "interval", "verdict", "outputs")
NUMERIC = (0, 2, 3, 4)


class Race:
    """Prints as a table. `best` names the fastest function, or is None; `rows` has a dict for each, from the best."""

    def __init__(self, ranking: Ranking, names: Sequence[str], remark: str) -> None:
        self.best: str | None = ranking.best
        self.rows: list[dict[str, Any]] = [asdict(standing) for standing in ranking.standings.values()]
        table = (cells(ranking, side, names) | {"function": names[side]} for side in ranking.standings)
        self._table = [[printable(row[heading]) for heading in HEADINGS] for row in table]
        notes = (f"{row['name']}: {row['note']}" for row in self.rows if row["note"])
        self._footer = [printable(line) for line in (f"{conclusion(ranking, names)} {remark}", *notes)]

    def __repr__(self) -> str:
        return "\n".join([*text_table(HEADINGS, self._table, NUMERIC), *self._footer])

    def _repr_html_(self) -> str:
        shown = [number for number in range(len(HEADINGS)) if any(row[number] for row in self._table)]

        def line(tag: str, row: Sequence[str]) -> str:
            aligned = (
                ("right" if number in NUMERIC else "left", html.escape(row[number])) for number in shown
            )
            inner = "".join(f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in aligned)
            return f"<tr>{inner}</tr>"

        body = "".join(line("td", row) for row in self._table)
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead>{line('th', HEADINGS)}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, self._footer))}</p></div>"
        )
