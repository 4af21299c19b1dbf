"""What the report says that training costs. The model suites' own answers rank its speed."""

from collections.abc import Iterator

import pandas as pd

from steadybench.models import ranking
from steadybench.models.layout import figure
from steadybench.report import frames
from steadybench.report.page.answers import Answer, Line, Tables

REMARK = (
    "State is the weights, their gradients and AdamW's moments. On a CPU the peak is the whole process's, with its "
    "libraries, so differences of up to 20 MB or so mean nothing. FLOPs are by formula."
)


def answers(tables: Tables) -> Iterator[Answer]:
    rows = ranking.timed(
        frames.completed(tables.get("train"), [], ["flops", "state_mb", "pct_of_peak_compute"])
    )
    lines = []
    for place, own in frames.places(ranking.named(rows)):
        own = ranking.at_shared(ranking.at_shared(own), "batch_size").sort_values("peak_memory_mb")
        question = (
            f"A step of {own['batch_size'].iloc[0]:,.0f} by {own['context'].iloc[0]:,.0f} tokens{place}"
        )
        lines += [
            Line("" if number else question, row["name"], _costs(row))
            for number, (_, row) in enumerate(own.iterrows())
        ]
    yield Answer("Cost of training", lines, f"The least memory comes first. {REMARK}", rank=10, max_lines=12)


def _costs(row: pd.Series) -> str:
    parts = {
        "{} MB at its peak": row["peak_memory_mb"],
        "{} MB of state": row["state_mb"],
        "{} MFLOPs a token": row["flops"] / row["batch_size"] / row["context"] / 1e6,
    }
    texts = [text.format(figure(value)) for text, value in parts.items() if value > 0]
    share = row["pct_of_peak_compute"] * row["median_ms"] / row["rank_ms"]
    return ", ".join([*texts, *[f"about {share:.0f}% of the peak FLOP/s"] * bool(share > 0)]) + "."
