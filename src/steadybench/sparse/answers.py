"""Back end against back end, over the points that both of a pair ran."""

from collections.abc import Iterator

import numpy as np

from steadybench.report import frames
from steadybench.report.page.answers import Answer, Line, Tables
from steadybench.report.page.grids import figure

_POINT = ("case", "mode", "layout", "n", "channels", "shuffle", "batches", "bin_format", "dtype")


def answers(tables: Tables) -> Iterator[Answer]:
    lines = []
    for place, own in frames.places(frames.timed(tables.get("sparse"), texts=["backend"])):
        keys = [name for name in _POINT if name in own]
        times = own.groupby([*keys, "backend"], dropna=False)["median_ms"].median().unstack("backend")
        first = own["backend"].iloc[0]
        for name in times.columns.drop(first):
            if len(logs := np.log(times[first] / times[name]).dropna()):
                low, high = (figure(np.exp(end), 2) for end in (logs.min(), logs.max()))
                detail = f"{np.exp(logs.mean()):.2f} times as fast, from {low} to {high} over {len(logs):,} points."
                lines.append(Line(f"Against {first}{place}", name, detail))
    yield Answer("Sparse back ends", lines, "The geometric mean over the points that both ran.")
