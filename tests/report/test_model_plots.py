import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_tables import (
    HARDWARE,
    calibration_rows,
    frame,
    model_row,
    model_tables,
    row,
    through_csv,
    unmeasured,
)
from matplotlib.text import Text

from steadybench.calibration.roofline import roofline
from steadybench.measure.suite import resolve
from steadybench.models import plots, ranking
from steadybench.pipeline.registry import PLOTS
from steadybench.report import style

MODEL_PLOTS = [name for name, plot in PLOTS.items() if plot.function.startswith(plots.__name__)]


def draw(name, tables):
    plot = PLOTS[name]
    if name == "roofline":
        return resolve(plot.function)(tables)
    return resolve(plot.function)(*(tables.get(table, frame()) for table in plot.tables))


def words(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


@pytest.mark.parametrize("name", MODEL_PLOTS)
def test_a_plot_names_its_checkpoints_engines_and_hardware(name, tmp_path):
    names = [r"$\broken{$", "_private", "007"]
    tables = model_tables(names, engines=("xla", "native"), devices=("cpu", "one"))
    figure = draw(name, {suite: through_csv(table, tmp_path) for suite, table in tables.items()})
    style.save(figure, tmp_path / "plot.svg")
    assert all(word in words(figure) for word in [*names, "xla", "native", f"one: {HARDWARE}"])


@pytest.mark.parametrize("name", [*MODEL_PLOTS, "roofline"])
@pytest.mark.parametrize("rows", [[], [unmeasured()]])
def test_without_data_there_is_a_stand_in(name, rows):
    figure = draw(name, dict.fromkeys(("prefill", "decode", "batch"), frame(rows)))
    assert not figure.axes[0].axison and "No " in words(figure)


@pytest.mark.parametrize("name", MODEL_PLOTS)
def test_one_point_of_one_round_is_enough(name, tmp_path):
    rows = [model_row(ci_low_ms=None, ci_high_ms=None, val_loss=2.0), unmeasured("b", "oom")]
    figure = draw(name, {PLOTS[name].tables[0]: frame(rows)})
    style.save(figure, tmp_path / "plot.pdf")
    assert "Not drawn: 1 oom" in words(figure)


def test_lines_hold_the_table_and_rates_invert_the_interval():
    rows = [
        model_row(median_ms=ms, batch_size=n, ci_low_ms=ms / 2, ci_high_ms=ms * 4)
        for n, ms in ((4, 2), (1, 1))
    ]
    (axes,) = plots.batch_scaling(frame(rows)).axes
    assert axes.lines[-1].get_xydata().tolist() == [[1, 1000], [4, 2000]]
    assert axes.collections[0].get_segments()[0].tolist() == [[1, 250], [1, 2000]]


def test_noisy_points_are_hollow():
    figure = plots.decode_scaling(frame([model_row(), model_row(context=128, flags="noisy")]))
    (hollow,) = [line for line in figure.axes[0].lines if line.get_markerfacecolor() == "white"]
    assert hollow.get_xydata().tolist() == [[128, 1]] and "Hollow: flagged noisy." in words(figure)


def test_forty_checkpoints_get_panels_in_which_no_colour_repeats():
    names = [f"run{number}" for number in range(40)]
    legends = [axes.get_legend() for axes in plots.decode_scaling(model_tables(names)["decode"]).axes]
    assert [text.get_text() for legend in legends for text in legend.texts] == names
    assert all(
        len({line.get_color() for line in legend.get_lines()}) == len(legend.texts) for legend in legends
    )


def test_random_weights_are_marked_and_have_no_front():
    decode = model_tables(["demo"], losses=False)["decode"]
    assert all(word in words(plots.decode_scaling(decode)) for word in ("demo †", "† Random weights"))
    assert "No checkpoint has a validation loss" in words(plots.pareto(decode))


def test_the_front_compares_one_context_and_names_what_it_leaves_out():
    rows = [model_row(name, context=n, val_loss=2.0) for name in "ab" for n in (64, 128)]
    text = words(plots.pareto(frame([*rows, model_row("short", context=32, val_loss=1.0), model_row("new")])))
    assert "No loss: new" in text and "Not measured at a context of 128: short" in text


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=12))
def test_the_front_is_what_nothing_dominates(points):
    front = ranking.pareto_front(pd.DataFrame(points, columns=["val_loss", "cost"]), "cost")
    beaten = {p for p in points for q in points if q != p and q[0] <= p[0] and q[1] <= p[1]}
    assert sorted(front.index) == [index for index, point in enumerate(points) if point not in beaten]


def test_the_roofline_puts_every_suite_under_its_own_devices_roofs(tmp_path):
    suites = ("prefill", "decode", "batch", "sparse", "matmul", "hat", "cases")
    tables = {name: frame([row(2.0, flops=8e6, bytes=2e6, dtype="float32")]) for name in suites}
    tables["cases"] = frame(
        [row(flops=1e9, bytes=1e3, flags="over_peak"), row(), row(flops=1, bytes=1, device="b")]
    )
    figure = draw("roofline", tables | {"calibration": frame(calibration_rows(flops=8, bytes=8))})
    style.save(figure, tmp_path / "roofline.png")
    marks = [marks.get_offsets().tolist() for marks in figure.axes[0].collections]
    assert marks.count([[4, 4]]) == 6 and len(marks) == 7
    shown = ("float32: 100 GFLOP/s", "memory: 20 GB/s", "measuring fault", "(not calibrated)", "bytes: 1.")
    assert [text for text in (*shown, *suites) if text not in words(figure)] == []


def test_the_roofline_draws_any_number_of_unknown_suites_without_a_calibration(tmp_path):
    tables = {f"made_up_{n}": frame([row(flops=n * 1e6, bytes=1e6, context="long")]) for n in range(1, 13)}
    tables["odd"] = frame([row(flops="many", bytes=1, dtype=3)])
    tables["ratios"] = frame([{"status": "ok", "ratio": 1.1}, {"status": "skipped"}])
    figure = roofline(tables)
    style.save(figure, tmp_path / "roofline.png")
    assert sorted(marks.get_offsets()[0, 0] for marks in figure.axes[0].collections) == list(range(1, 13))
    assert len({(line.get_color(), line.get_marker()) for line in figure.legends[0].get_lines()}) == 12
    assert "made_up_12" in words(figure) and "bytes: 1." in words(figure) and "skipped" not in words(figure)


def test_no_plot_says_what_is_untrue_of_random_weights_or_of_an_own_model():
    assert "quality" not in words(plots.pareto(frame([model_row(weights="random")])))
    assert "By formula" in words(plots.kv_cache(frame([model_row()])))
    assert "formula" not in words(plots.kv_cache(frame([model_row(), model_row("b", engine="own")])))


def test_the_breakdown_is_judged_by_the_stacks_that_it_draws():
    parts = {"attention_ms": 4, "feed_forward_ms": 2, "head_ms": 1, "rest_ms": 1, "pct_of_step": 100}
    said = " ".join(words(draw("breakdown", {"breakdown": frame([model_row("a", 10, **parts)])})).split())
    assert "sum to 80% of" in said and "do not trust" in said
