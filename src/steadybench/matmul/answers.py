"""A race for each shape and dtype."""

from collections.abc import Iterator

from steadybench.report import frames
from steadybench.report.page.answers import Found, Race, Tables
from steadybench.report.page.caveats import parameters
from steadybench.report.page.guides import TIMES, Guide

_GUIDE = Guide(
    "matmul",
    "One matrix product.",
    {
        "implementation": "The library or kernel that multiplied.",
        "n": "Rows of the left matrix.",
        "k": "Columns of the left matrix, and rows of the right one.",
        "m": "Columns of the right matrix.",
        "tiles": "The tile sizes that the kernel used.",
        "interpreted": "Whether the kernel ran in an interpreter. Its time then says nothing of the real one's.",
    },
    (*TIMES, "gflops_per_s"),
)


def answers(tables: Tables) -> Iterator[Found]:
    yield _GUIDE
    rows = frames.timed(tables.get("matmul"), texts=["implementation", "tiles"]).query("flops > 0")
    rows = rows.assign(
        name=(rows["implementation"] + " " + rows["tiles"]).str.strip(),
        rate=rows["flops"] / rows["median_ms"] / 1e6,
        shape=[parameters(row, ("n", "k", "m", "dtype")) for row in rows.to_dict("records")],
    )
    for _, own in frames.places(rows):
        for (shape, _), same in own.groupby(["shape", "flops"], sort=False):
            yield Race(f"Matrix product ({shape})", same, "GFLOP/s")
