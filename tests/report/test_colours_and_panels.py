import matplotlib.image
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_tables import (
    calibration_rows,
    deployed_rows,
    frame,
    grid,
    model_row,
    model_tables,
    paced_row,
    row,
    sparse_table,
    sweep_tables,
    through_csv,
    together,
)
from matplotlib.colors import to_hex
from test_model_plots import MODEL_PLOTS, draw, words

from steadybench.cases.plots import cases_plot
from steadybench.models import panels, plots, ranking
from steadybench.pipeline.derive import apply
from steadybench.pipeline.registry import PLOTS
from steadybench.report import style
from steadybench.report.lineup import Lineup
from steadybench.report.tables import write_table
from steadybench.sparse import plots as sparse_plots

ATTENTION = ["mha", "gqa", "mla"]


def colours_of(figure, name):
    """Of the artists that are labelled with it."""
    found = set()
    for axes in figure.axes:
        for artist in (*axes.lines, *axes.patches, *axes.collections):
            if artist.get_label().removesuffix(" †").split(",")[0].split(":")[0].removesuffix(" †") == name:
                is_line = artist in axes.lines
                found.add(to_hex(artist.get_color() if is_line else artist.get_facecolor()).upper())
    return found


def with_duels(tables, baseline):
    rows = tables["decode"].query("context == 64 and checkpoint != @baseline")
    duel = {"baseline": baseline, "ratio": 1.2, "ci_low": 1.1, "ci_high": 1.3, "verdict": "slower"}
    duels = rows[["checkpoint", "engine", "dtype", "case", "device", "hardware", "context", "batch_size"]]
    return tables | {"head_to_head": duels.assign(status="ok", threshold_pct=5, **duel)}


def layout(table):
    return [(part.title[2], list(part.looks)) for part in panels.grouped(table, ranking.timed(table))]


@pytest.mark.parametrize("is_sweep", [False, True])
def test_a_model_keeps_its_colour_when_another_fails_or_is_the_baseline(is_sweep):
    points = grid(attention=ATTENTION, dim=[256])
    tables = sweep_tables(points, losses=True) if is_sweep else model_tables(ATTENTION)
    _, first, last = tables["decode"]["checkpoint"].unique()
    tables = with_duels(tables, first) | {"train": tables["prefill"]}
    for suite, status in (("decode", "oom"), ("batch", "skipped")):
        tables[suite].loc[tables[suite]["checkpoint"] == first, "status"] = status
    found = {
        name: colours_of(draw(name, tables), last)
        for name in (*MODEL_PLOTS, "train", "head_to_head", "roofline")
    }
    assert found == {key: {style.COLOURS[2]} for key in found}


def test_a_plot_knows_the_models_of_the_tables_beside_it(tmp_path):
    tables = model_tables(["a", "b", "c"])
    tables["batch"] = tables["batch"].query("checkpoint != 'a'")
    for name, table in tables.items():
        write_table(tmp_path / f"{name}.csv", table)
    figures = [apply(PLOTS[f"{name}_scaling"], tmp_path, list(tables), {}) for name in ("decode", "batch")]
    assert [colours_of(figure, "c") for figure in figures] == [{style.COLOURS[2]}] * 2


def test_a_lone_checkpoints_engines_keep_their_colours():
    tables = {name: frame(rows) for name, rows in deployed_rows().items()}
    tables["batch"] = tables["batch"].query("engine != 'llama.cpp'")
    found = [colours_of(draw(name, tables), "native") for name in ("batch_scaling", "kv_cache")]
    found.append(colours_of(draw("pareto", tables), "native float32"))
    assert found == [found[0]] * 3 and len(found[0]) == 1


@pytest.mark.parametrize("column", ["dtype", "settings"])
def test_a_suite_with_another_engine_moves_no_colour(column):
    decode = frame(model_row(engine="native", **{column: value}) for value in ("x=1", "x=2"))
    train = decode.assign(engine="xla", settings="")
    assert (
        list(Lineup(train, decode).colours(decode))
        == list(Lineup(decode).colours(decode))
        == [*style.COLOURS[:2]]
    )


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (grid(attention=ATTENTION), [("", ATTENTION)]),
        (grid(dim=[1024, 256], attention=ATTENTION), [("dim=256", ATTENTION), ("dim=1024", ATTENTION)]),
        (grid(lr=[0.1, 0.02], n=[1, 2]), [(f"n={n}", ["lr=0.02", "lr=0.1"]) for n in (1, 2)]),
        (grid(n=range(10, 0, -1)), [("", [f"n={n}" for n in range(1, 11)])]),
        (grid(moe=["false", "true"]), [("", ["moe=false", "moe=true"])]),
        (
            grid(attention=ATTENTION, dim=[8, 16], n=[1, 2]),
            [(f"dim={dim} n={n}", ATTENTION) for dim in (8, 16) for n in (1, 2)],
        ),
        (
            [
                {"heads": heads, "dim": dim, "n": n}
                for heads, dim in ((2, 8), (2, 16), (4, 32))
                for n in (1, 2)
            ],
            [(f"n={n}", ["heads=2 dim=8", "heads=2 dim=16", "heads=4 dim=32"]) for n in (1, 2)],
        ),
    ],
)
def test_a_sweep_is_grouped_by_its_keys(points, expected, tmp_path):
    assert layout(through_csv(sweep_tables(points, losses=True)["decode"], tmp_path)) == expected


def test_the_columns_group_a_sweep_whose_names_do_not():
    table = sweep_tables(grid(attention=ATTENTION, dim=[8, 16]), ["mine"], losses=True)["decode"]
    table["checkpoint"] = table["checkpoint"].str.replace("=", "-")
    assert layout(table) == [("dim=8", ATTENTION), ("dim=16", ATTENTION), ("other checkpoints", ["mine"])]


def test_crowded_panels_split_by_engine_and_keep_the_models_colours():
    table = frame(together(deployed_rows(checkpoint="a"), deployed_rows(checkpoint="b"))["decode"])
    parts = panels.grouped(table, ranking.timed(table))
    assert [part.rows["engine"].nunique() for part in parts] == [1] * 4
    colours = {(line[0], look["color"]) for part in parts for line, look in part.looks.items()}
    assert colours == set(zip("ab", style.COLOURS, strict=False))


@settings(max_examples=12, deadline=None)
@given(st.lists(st.integers(1, 14), max_size=2), st.integers(0, 16), st.integers(1, 3), st.randoms())
def test_every_row_is_drawn_once_and_no_two_lines_of_a_panel_look_alike(sizes, others, engines, random):
    points = grid(**{f"k{at}": range(size if at == 0 else min(size, 3)) for at, size in enumerate(sizes)})
    names = [" ".join(f"{key}={value}" for key, value in point.items()) for point in points if point]
    names += [f"run{number}" for number in range(others + (not names))]
    table = frame(model_row(name, engine=f"e{engine}") for name in names for engine in range(engines))
    rows = ranking.timed(table).sample(frac=0.8, random_state=random.randrange(99))
    parts = panels.grouped(table, rows)
    assert sum(len(part.rows) for part in parts) == len(rows)
    for part in parts:
        assert len({tuple(look.values()) for look in part.looks.values()}) == len(part.rows) <= 12
    assert Lineup(table[::-1]).colours(table).equals(Lineup(table).colours(table))


def test_shifted_lines_keep_their_data():
    (axes,) = plots.decode_scaling(model_tables("ab")["decode"]).axes
    a, b = (line for line in axes.lines if line.get_label() in ("a", "b"))
    assert list(a.get_xdata()) == list(b.get_xdata()) == [64, 128, 256, 512]
    assert a.get_transform().transform((64, 1))[0] < b.get_transform().transform((64, 1))[0]


def test_one_context_gives_each_model_a_row():
    figure = plots.decode_scaling(
        frame([paced_row("run10", 0.5, pacer_ms=3), paced_row("run2", 2, pacer_ms=3)])
    )
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_yticklabels()] == ["run2", "run10"]
    marks = [line.get_xydata().tolist() for line in axes.lines if line.get_label().startswith("run")]
    assert marks == [[[6, 0]], [[1.5, 1]]] and "1.50 (0.50\N{MULTIPLICATION SIGN})" in words(figure)


def test_panels_of_one_quantity_share_a_scale():
    tables = model_tables("abc", devices=("cpu", "one")) | {"calibration": frame(calibration_rows())}
    scored = together(deployed_rows(), deployed_rows(device="one", slowness=5))
    cases = frame(row(ms, file="f", params="", mode="", checked=True, device=f"d{ms}") for ms in (1, 4))
    figures = [draw(name, tables) for name in ("decode_scaling", "pareto", "devices", "roofline")]
    figures += [draw("pareto", {name: frame(rows) for name, rows in scored.items()}), cases_plot(cases)]
    for figure in figures:
        limits = pd.DataFrame(
            (axis.get_label_text(), tuple(axis.get_view_interval()))
            for axes in figure.axes
            for axis in (axes.xaxis, axes.yaxis)
        )
        alike = limits[limits[0] != ""].groupby(0)[1]
        assert alike.size().max() > 1 and alike.nunique().max() == 1


@pytest.mark.parametrize(("plot", "preset"), [("throughput", "standard"), ("backends", "smoke")])
def test_the_whole_sparse_catalogue_fits_a_screen_and_no_name_covers_another(plot, preset, tmp_path):
    own = sparse_table(preset=preset)
    table = pd.concat([own, own.assign(backend="other")])
    figure = getattr(sparse_plots, plot)(table)
    style.save(figure, tmp_path / "plot.png")
    height, width, _ = matplotlib.image.imread(tmp_path / "plot.png").shape
    assert width <= 1620 and height <= 910
    figure.draw_without_rendering()
    names = [text for axes in figure.axes for text in axes.get_yticklabels()]
    boxes = [text.get_window_extent() for text in names]
    assert {text.get_text() for text in names} >= set(table["case"])
    assert (
        all(box.count_overlaps(boxes) == 1 for box in boxes) and min(text.get_size() for text in names) > 6.5
    )
