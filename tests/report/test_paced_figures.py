import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_tables import frame, model_row, model_tables, paced_row, paced_tables, through_csv
from test_model_plots import MODEL_PLOTS, draw, words
from test_report_page import SUITES, said

from steadybench.models import plots, ranking
from steadybench.models.serving import COLUMNS, serving_table
from steadybench.models.summary import summary_table
from steadybench.report import style
from steadybench.report.page import render
from steadybench.report.page.grids import grid

X = "\N{MULTIPLICATION SIGN}"
NEW_COLUMNS = ("relative", "relative_low", "relative_high", "relative_to", "steady_ms", "curve_error_pct")


def is_close(suite="decode", *rows):
    return "Too close to call" in said("Fastest", **{suite: rows})[0][1]


def test_a_row_is_ranked_by_its_steady_time_or_else_its_median():
    rows = [paced_row("a", 0.5, 1.25, pacer_ms=4, drift=3), model_row("b", 5, spread=2, steady_ms=5)]
    ranked = ranking.timed(frame(rows))
    columns = ["rank_ms", "rank_low_ms", "rank_high_ms", "rank_tokens_per_s", "median_ms"]
    assert ranked[columns].values.tolist() == [pytest.approx([2, 1.6, 2.5, 500, 6]), [5, 2.5, 10, 200, 5]]


def test_drift_does_not_choose_the_winner_or_the_front():
    decode = [
        paced_row("pacer", val_loss=2.0),
        paced_row("pacer2", 0.5, drift=3, engine="native", val_loss=2.0),
    ]
    ((name, detail),) = said("Fastest", decode=decode)
    assert name == "pacer2, native"
    assert detail == "2,000 tokens/s. 2.00 times as fast as pacer, xla (1.96 to 2.04)."
    assert said("Pareto front", decode=decode)[0] == ("pacer2, native", "loss 2, 0.500 ms a token")


@pytest.mark.parametrize(
    ("other", "close"),
    [
        (paced_row("pacer"), False),  # 3% apart, and only one error of 2%
        (paced_row("b", 1.0), False),  # the intervals overlap, but the errors combine to 2.8%
        (paced_row("b", 0.995), True),
        (paced_row("b", 1.5, error=1.6), True),
        (paced_row("b", 1.5, error=None), True),
        (paced_row("b", 2.5, error=None), False),
        (paced_row("b", 1.2, pacer="another"), True),
        (model_row("b", 1.2, flags="unpaced"), True),
        (model_row("b", 1.5, flags="unpaced"), False),
    ],
)
def test_only_rows_with_one_pacer_are_told_apart_by_their_ratios(other, close):
    assert is_close("decode", paced_row("a", 0.97), other) == close


@pytest.mark.parametrize(("curve_error_pct", "close"), [(1, False), (5, True), (None, True)])
def test_best_batches_of_different_sizes_count_the_error_of_the_curve(curve_error_pct, close):
    ahead = paced_row("a", 0.95, pacer_ms=4, batch_size=4, curve_error_pct=curve_error_pct)
    assert is_close("batch", ahead, paced_row("pacer", curve_error_pct=curve_error_pct)) == close
    assert not is_close("batch", ahead, paced_row("pacer", pacer_ms=4, batch_size=4, curve_error_pct=None))


def test_the_summary_gains_steady_columns_and_keeps_the_others(tmp_path):
    decode = [paced_row("a", 0.5, drift=2, pacer="007"), model_row("a", 4, context=128)]
    prefill = [paced_row("a", 2, pacer="007", drift=2), paced_row("a", 3, pacer="b", context=128)]
    tables = (through_csv(frame(rows), tmp_path) for rows in (prefill, decode, []))
    table = through_csv(summary_table(*tables), tmp_path)
    expected = {"tps_64": 1000, "steady_tps_64": 2000, "relative_decode_64": 0.5, "relative_to": "007"}
    expected |= {"prefill_ms_64": 4, "steady_prefill_ms_64": 2, "steady_prefill_ms_128": 3}
    assert table.iloc[0][list(expected)].to_dict() == expected
    assert table[["steady_tps_128", "relative_prefill_128"]].isna().all(axis=None)
    shown = [column.name for column in grid(table).columns if not column.detail]
    assert shown.index("steady_tps_64") < shown.index("tps_64")


def test_empty_paced_columns_change_no_derived_table():
    tables = model_tables("ab")
    empty = {name: table.assign(**dict.fromkeys(NEW_COLUMNS, math.nan)) for name, table in tables.items()}
    pd.testing.assert_frame_equal(summary_table(**empty), summary_table(**tables))
    assert tuple(serving_table(empty["batch"], [100], [100]).columns) == COLUMNS


def test_serving_chooses_by_steady_times_and_still_shows_medians():
    batch = [paced_row("a", 2, batch_size=4, drift=0.5), paced_row("a", 4, batch_size=16, drift=2)]
    table = serving_table(frame([*batch, model_row("b", 1, batch_size=3)]), [100], [100])
    cells = ["batch_size", "tokens_per_s", "latency_ms", "steady_tokens_per_s", "steady_ms", "relative"]
    assert table.set_index("checkpoint").loc["a", cells].tolist() == [16, 2000, 8, 4000, 4, 4]
    ((name, detail),) = said("Serving", serving=table.to_dict("records"))
    assert name == "a" and detail.startswith("4,000 tokens/s")


@given(
    st.dictionaries(st.integers(1, 64), st.tuples(st.floats(0.1, 50), st.floats(0.5, 2)), min_size=1),
    st.floats(0.1, 60),
)
def test_no_time_that_serving_shows_breaks_the_limit(times, limit_ms):
    table = frame(paced_row("a", ms, drift=drift, batch_size=n) for n, (ms, drift) in times.items())
    row = serving_table(table, [1000], [limit_ms]).iloc[0]
    assert not any(row[name] > limit_ms for name in ("latency_ms", "steady_ms", "estimated_latency_ms"))


def curves(axes):
    return [list(line.get_ydata()) for line in axes.lines if line.get_zorder() == 3]


def test_a_scaling_plot_has_steady_times_and_labelled_ratios():
    rows = [paced_row("a", ratio, 1.25, 2, drift=3, context=n) for n, ratio in ((64, 0.8), (128, 0.5))]
    rows += [paced_row("pacer", pacer_ms=2, context=n) for n in (64, 128)]
    rows += [paced_row("short", 1.5, pacer_ms=2), paced_row("short", 9, pacer="another", context=128)]
    figure = plots.decode_scaling(frame(rows))
    times, ratios = figure.axes
    assert curves(times) == [[1.6, 1], [2, 2], [3, 9]] and curves(ratios) == [[0.8, 0.5], [1, 1], [1.5]]
    assert ratios.collections[0].get_segments()[1][:, 1].tolist() == pytest.approx([0.4, 0.625])
    assert [text.get_text() for text in ratios.texts] == [
        f"a: 0.50{X}",
        f"pacer: 1.00{X}",
        f"short: 1.50{X} (at 64)",
    ]
    assert "interval of the ratio" in words(figure) and "no ratio to the pacer named: 1" in words(figure)


def test_beside_throughput_the_ratio_is_of_throughput():
    rows = [
        paced_row(name, ratio, drift=3, batch_size=n)
        for name, ratio in (("a", 0.5), ("pacer", 1))
        for n in (1, 2)
    ]
    figure = plots.batch_scaling(frame(rows))
    assert curves(figure.axes[0]) == [pytest.approx([2000, 4000]), pytest.approx([1000, 2000])]
    assert curves(figure.axes[1]) == [[2, 2], [1, 1]]
    assert "higher is faster" in words(figure)


def test_a_lone_pacer_has_the_interval_over_rounds():
    (axes,) = plots.decode_scaling(frame([paced_row("pacer", spread=2)])).axes
    assert axes.collections[0].get_segments()[0][:, 0].tolist() == [0.5, 2]


@pytest.mark.parametrize("name", [name for name in MODEL_PLOTS if name != "kv_cache"])
def test_no_model_plot_follows_the_drift_of_medians(name, tmp_path):
    steady = model_tables([r"$\broken{$", "b"], engines=("xla", "native"), devices=("cpu", "one"))
    figures = [draw(name, tables) for tables in (steady, paced_tables(steady, r"$\broken{$"))]
    style.save(figures[1], tmp_path / "plot.svg")
    column = 1 if "scaling" in name else 0
    before, after = (
        sorted(
            at
            for line in figure.axes[0].lines
            if line.get_marker() == "o"
            for at in line.get_xydata()[:, column]
        )
        for figure in figures
    )
    assert before and after == pytest.approx(before)


def test_the_page_explains_the_flags_and_how_to_measure_again():
    rows = [paced_row("a", error=None, flags="imprecise contended"), model_row("b", flags="unpaced")]
    page = render({"decode": frame(rows)}, {}, [], SUITES)
    shown = (
        "remeasure=flagged",
        "wider than <code>precision",
        "Timed alone",
        "waiting for its cores",
        "one pair",
    )
    assert [text for text in shown if text not in page] == []
