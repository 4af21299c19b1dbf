"""A race for each shape and dtype."""

from collections.abc import Iterator

from steadybench.report import frames
from steadybench.report.page.answers import Race, Tables
from steadybench.report.page.caveats import parameters


def answers(tables: Tables) -> Iterator[Race]:
    rows = frames.timed(tables.get("matmul"), texts=["implementation", "tiles"]).query("flops > 0")
    rows = rows.assign(
        name=(rows["implementation"] + " " + rows["tiles"]).str.strip(),
        rate=rows["flops"] / rows["median_ms"] / 1e6,
        shape=[parameters(row, ("n", "k", "m", "dtype")) for row in rows.to_dict("records")],
    )
    for _, own in frames.places(rows):
        for (shape, _), same in own.groupby(["shape", "flops"], sort=False):
            yield Race(f"Matrix product ({shape})", same, "GFLOP/s")
