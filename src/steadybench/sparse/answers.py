"""Back end against back end, over the points that both of a pair ran."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from steadybench.report import frames, leads
from steadybench.report.page.answers import Answer, Found, Line, Tables
from steadybench.report.page.guides import Guide
from steadybench.report.units import figure
from steadybench.sparse.catalogue import LAYER_COLUMN, LAYERS_SUM_COLUMN

_POINT = ("case", "mode", "layout", "n", "channels", "shuffle", "batches", "bin_format", "dtype")
_LAYERS_SUM = "The layers' own times together, in percent of the timed call. Far from 100, doubt the shares."
_GUIDE = Guide(
    "sparse",
    "One sparse operation on a point cloud.",
    {
        "mode": "`cold_op` builds the kernel map in each call, `hot_op` reuses it, and `backward` takes gradients.",
        "backend": "The library that ran it.",
        "layout": "How the voxels lie, or the point cloud's file.",
        "n": "Voxels in the input.",
        "channels": "Features of each voxel.",
        "shuffle": "Whether the voxels were put in a random order.",
        "batches": "How many batches the voxels are cut into.",
        "bin_format": "How the raw point file was read.",
        "dataflow": "The strategy by which the convolution ran.",
        "unit": "The count whose rate is this case's throughput.",
        "points": "Points that were voxelized or interpolated.",
        "edges": "Pairs of voxels in the kernel map.",
        "kernel_volume": "Taps of the kernel.",
        "avg_neighbors": "Pairs for each row of the output.",
        "by_layer": "Whether the case's time is also split by layer.",
        LAYER_COLUMN.format("*"): "That layer's share of the network's time, in percent.",
        LAYERS_SUM_COLUMN: _LAYERS_SUM,
    },
    details=("by_layer", LAYER_COLUMN.format("*"), LAYERS_SUM_COLUMN),
    naming=("case", "backend", *_POINT[1:]),
    rounds_key="sparse.rounds",
)
_LAYERS_GUIDE = Guide(
    "sparse_layers",
    "One layer of the sparse UNet at one point.",
    {
        **_GUIDE.columns,
        "layer": "The layer, in the order in which they run.",
        "layer_ms": "Its share of the timed call, in milliseconds.",
        "share_pct": "Its share of the network's time, in percent.",
    },
    figures=("layer_ms", "share_pct"),
    naming=("layer", "backend", *_POINT[1:]),
    rounds_key="",
)


def _verdict(own: leads.Cells, first: leads.Cells) -> str:
    ahead, behind = sorted((own, first), key=lambda row: row["median_ms"])
    if not leads.lead(ahead, behind, behind["median_ms"] / ahead["median_ms"]).is_clear:
        return "too close to call"
    return "faster" if ahead is own else "slower"


def answers(tables: Tables) -> Iterator[Found]:
    yield from (_GUIDE, _LAYERS_GUIDE)
    lines, lacks_intervals = [], False
    for place, rows in frames.places(frames.timed(tables.get("sparse"), texts=["backend"])):
        keys = [name for name in _POINT if name in rows]
        times = rows.groupby([*keys, "backend"], dropna=False)[
            ["median_ms", "ci_low_ms", "ci_high_ms"]
        ].median()
        first, *others = rows["backend"].unique()
        by_backend = times.unstack("backend").swaplevel(axis=1)
        for name in others:
            both = by_backend.dropna(subset=[(first, "median_ms"), (name, "median_ms")])
            if len(logs := np.log(both[first, "median_ms"] / both[name, "median_ms"])):
                low, high = (figure(np.exp(end), 2) for end in (logs.min(), logs.max()))
                counts = Counter(map(_verdict, both[name].to_dict("records"), both[first].to_dict("records")))
                tally = ", ".join(f"{verdict} at {count:,}" for verdict, count in counts.most_common())
                detail = (
                    f"{np.exp(logs.mean()):.2f} times as fast, from {low} to {high} over {len(logs):,} points"
                )
                lines.append(Line(f"Against {first}{place}", name, f"{detail}: {tally}."))
                lacks_intervals |= bool(both[[first, name]].isna().any(axis=None))
    remark = "The geometric mean over the points that both ran."
    if lacks_intervals:
        remark += (
            f" With one round, a gap under a factor of {leads.CLOSE_RATIO_WITHOUT_INTERVAL:g} is too close to call: "
            "raise `sparse.rounds`."
        )
    yield Answer("Sparse back ends", lines, remark)
