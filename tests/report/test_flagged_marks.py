import subprocess
import sys

import pytest
from made_tables import frame, model_row, row
from matplotlib.colors import same_color
from test_model_plots import draw, words

from steadybench.models.breakdown import PART_COLUMNS, SUM_COLUMN
from steadybench.pipeline.registry import PLOTS


def sparse_rows(sizes):
    about = {
        "case": "conv3_implicit_gemm_sorted",
        "layout": "line",
        "channels": 8,
        "dtype": "float32",
        "unit": "n_in",
    }
    return [
        row(ms, backend=backend, mode=mode, n=n, n_in_per_s=n / ms, **about)
        for backend in ("builtin", "spconv")
        for mode, ms in (("hot_op", 1.0), ("cold_op", 3.0))
        for n in sizes
    ]


def tables(wide):
    """`wide` tables get the other layout of those plots that have two."""
    times = (1.0, 100.0 if wide else 2.0)
    models = [model_row(name, ms, val_loss=3 / ms) for name, ms in zip("ab", times, strict=True)]
    shape = {"n": 8, "k": 8, "m": 8, "dtype": "float32", "tiles": "", "kernel_ms": None, "interpreted": wide}
    duel = {
        "baseline": "a",
        "ratio": 1.2,
        "ci_low": 1.1,
        "ci_high": 1.3,
        "verdict": "slower",
        "threshold_pct": 5,
    }
    return {
        **dict.fromkeys(("prefill", "decode", "batch", "train"), models),
        "breakdown": [each | dict.fromkeys(PART_COLUMNS, 0.25) | {SUM_COLUMN: 100} for each in models],
        "cases": [row(ms, file="f", params=f"{ms}", mode="", checked=True) for ms in times],
        "hat": [row(ms, package="p", sizes=f"{ms}", timer="c", checked=True) for ms in times],
        "matmul": [row(ms, implementation="jax", gflops_per_s=1 / ms, **shape) for ms in times],
        "sparse": sparse_rows((10, 100) if wide else (10,)),
        "sparse_layers": [
            each | {"layer": "stem", "layer_ms": 1.0, "layers_sum_pct": 100} for each in sparse_rows((10,))
        ],
        "profile": [row(ms, case=f"{ms}", name="f", own_ms=ms, share_pct=100) for ms in times],
        "head_to_head": [model_row(name, **duel) for name in "bc"],
    }


def flagged(rows, flags):
    return frame([rows[0] | {"flags": flags}, *rows[1:]])


def hollow(figure):
    lines = [line for axes in figure.axes for line in axes.lines if line.get_markerfacecolor() == "white"]
    bars = [bar for axes in figure.axes for bar in axes.patches if same_color(bar.get_facecolor(), "white")]
    return sum(len(line.get_xdata()) for line in lines) + len(bars)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    "name",
    [name for name, plot in PLOTS.items() if plot.function.startswith("steadybench.") and not plot.section],
)
def test_every_plot_marks_any_flag_and_names_it(name, wide):
    clean, doubted = (
        draw(name, {suite: flagged(rows, flags) for suite, rows in tables(wide).items()})
        for flags in ("", "contended made_up")
    )
    assert not hollow(clean) and "Hollow" not in words(clean)
    assert hollow(doubted) and "Hollow: flagged contended, made_up." in words(doubted)


def test_plots_import_neither_seaborn_nor_scipy():
    modules = {
        plot.function.split(":")[0] for plot in PLOTS.values() if plot.function.startswith("steadybench.")
    }
    code = f"import sys, {', '.join(modules)}; print({{'seaborn', 'scipy', 'matplotlib.pyplot'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
