"""`steadybench table` and `steadybench plot`."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from made_tables import (
    deployed_rows,
    frame,
    grid,
    model_row,
    model_tables,
    paced_row,
    paced_tables,
    row,
    sweep_tables,
    unmeasured,
)
from matplotlib.colors import to_hex

from steadybench.cli.main import main
from steadybench.pipeline.chosen import selected
from steadybench.report import lettering
from steadybench.report.custom.choices import Choices
from steadybench.report.custom.grid import Grid
from steadybench.report.custom.plot import plot
from steadybench.report.custom.sheet import sheet
from steadybench.report.lineup import Lineup
from steadybench.report.notes import taken
from steadybench.report.tables import write_table

FIRST = ("case", "device", "checkpoint", "engine", "dtype", "context", "batch_size")
ODD = [r"a_b & 50% #1 $x$ {y} ~^ \z", "[1] *x* <b>|`'--\"", "é ß λ 模型 \x1b", "=1+1", "007"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(rows, name="decode"):
    table = frame(rows) if isinstance(rows, list) else rows
    order = dict.fromkeys([*(column for column in FIRST if column in table), *table])
    write_table(path := Path(f"results/{name}.csv"), table[list(order)])
    return path


@pytest.fixture
def run(capsys):
    def call(command, code=0):
        assert main(shlex.split(command)) == code
        printed = capsys.readouterr()
        return (printed.err if code else printed.out).replace("\N{EN DASH}", "-")

    return call


def cells(markdown):
    lines = [line[1:-1].split(" | ") for line in markdown.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line] for line in lines]


def sweep():
    return [
        model_row("zeta", 10.123, 1024, flags="noisy"),
        model_row("zeta", 5.678, 256),
        model_row("alpha", 2.345, 256, weights="random", ci_low_ms=None, ci_high_ms=None),
        model_row("alpha", 99.0, 1024, weights="random", status="wrong"),
        unmeasured("alpha", "skipped", context=8192),
    ]


def test_a_table_shows_figures_failures_and_doubts(run):
    store(sweep())
    text = run("table decode --rows checkpoint --columns context --value median_ms")
    assert cells(text) == [
        ["Checkpoint", "ms at context 256", "ms at context 1024", "ms at context 8192"],
        ["zeta", "5.68 [5.51-5.85]", "10.12 [9.82-10.43]*", "-"],
        ["alpha †", "2.3", "wrong", "skipped"],
    ]
    for note in ("95% interval over rounds", "one round", "*: flagged noisy", "† Random weights", "Some CPU"):
        assert note in text
    assert cells(run("table decode --rows checkpoint")) == cells(text)


def test_columns_may_list_figures_and_counts_stay_exact(run):
    store([model_row("a", 2.0, flops=134515008, val_loss=3.14159), model_row("b", 4.0, context=128)])
    text = run("table results/decode.csv --columns checkpoint,tokens_per_s flops val_loss --no-intervals")
    assert cells(text)[:2] == [
        ["Checkpoint", "Throughput (tokens/s)", "Work (FLOPs)", "Validation loss"],
        ["a", "500", "134,515,008", "3.14"],
    ]
    assert "also differ in context" in text


def test_paced_rows_are_ranked_by_their_steady_time(run):
    store(deployed_rows()["decode"])
    head, pacer, other, *_ = cells(run("table decode --filter context = 256"))
    assert head[2:5] == ["Steady time (ms)", "Steady throughput (tokens/s)", "Time over the pacer's"]
    assert (pacer[2:5], other[4]) == (["18", "55.6", "1"], "1.07 [1.04-1.11]")


def test_a_sweep_is_named_by_its_keys_in_the_configs_order(run):
    points = [(kind, dim) for kind in ("mha", "gqa") for dim in (1024, 256)]
    store(
        [model_row(f"attention={a} dim={d}", varied="attention,dim", attention=a, dim=d) for a, d in points]
    )
    text = run("table decode")
    assert [line[0] for line in cells(text)] == ["Attention", "mha", "gqa"]
    assert cells(text)[0][1:] == ["ms at dim 256", "ms at dim 1024"]
    assert "also differ" not in text


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("ZETA context>256", [("zeta", "1024")]),
        ("8192", [("alpha", "8192")]),
        ("context=8,192", [("alpha", "8192")]),
        ("context=256,8192 checkpoint!=zeta", [("alpha", "256"), ("alpha", "8192")]),
        ("median_ms < 6 status=ok", [("zeta", "256"), ("alpha", "256")]),
    ],
)
def test_the_filter(typed, kept):
    rows = selected(store(sweep()), Choices(filter=typed)).rows
    assert list(zip(rows["checkpoint"], rows["context"].astype(str), strict=True)) == kept


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("table decode --rows checkpoint --columns context", "differ in `engine` (xla, native)"),
        ("plot decode --x context --color checkpoint --panel dtype", "--filter 'engine=xla'"),
        ("table decode --rows chekpoint", "Did you mean `checkpoint`?"),
        ("table decode --rows context=64", "belongs in --filter"),
        ("table decode --filter context=65", "`context` is 64, 128, 256, 512"),
        ("table decode --filter median_ms>1ms", "plain number"),
        ("table decode --filter mha", "no name has that word"),
        ("table decod", "Did you mean `decode`?"),
        ("table batch", "steadybench run results/batch.csv"),
        ("table decode -o results/decode.csv", "Use one of .md"),
        ("plot decode -o a.tex", "Use one of .pdf"),
        ("plot decode --y engine", "holds text"),
        ("plot decode --kind bar --y-scale log", "starts at 0"),
        ("plot decode --width 900", "inches"),
    ],
)
def test_a_bad_choice_names_its_fix_and_writes_nothing(run, command, message):
    store(model_tables(["a", "b"], engines=("xla", "native"))["decode"])
    assert message in run(command, code=2)
    assert [str(path) for path in Path().rglob("*.*")] == ["results/decode.csv"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("model,lr,seed,loss,loss_se\né,0.0003,1,2.3456,0.04\né,0.0003,2,NA,\n", "utf-8"),
        ("model;lr;seed;loss;loss_se;\r\né;0,0003;1;2,3456;0,04;\r\n;;;;;\r\né;0,0003;2;;;\r\n", "cp1252"),
        ("model\tlr\tseed\tloss\tloss_se\né\t3e-4\t1\t2.3456\t0.04\né\t3e-4\t2\n", "utf-16"),
    ],
)
def test_any_csv(run, text, encoding):
    Path("mine.csv").write_bytes(text.encode(encoding))
    assert cells(run("table mine.csv --rows model lr --columns seed --value loss")) == [
        ["Model", "lr", "seed 1", "seed 2"],
        ["é", "0.0003", "2.35 ± 0.04", "-"],
    ]


def test_grouped_digits_are_read_only_where_they_are_clear(run):
    Path("mine.csv").write_text("model;a;b;c\nx;1.234,5;1,234.5;1 234\ny;2.000;12.5;7\n")
    assert [line[1:] for line in cells(run("table mine.csv --value a b --digits 5"))[1:]] == [
        ["1,234.5", "1,234.5"],
        ["2,000", "12.5"],
    ]
    assert "holds text, such as '1 234'" in run("plot mine.csv --y c", code=2)
    Path("mine.csv").write_text("My results,,\nmodel,a,b\nx,1,2\n")
    assert "above the headings" in run("table mine.csv", code=2)


def test_repeats_are_listed_but_never_averaged(run):
    Path("mine.csv").write_text("model,score,status\na,0.5,done\na,0.7,done\n")
    assert [line[-1] for line in cells(run("table mine.csv"))] == ["Score", "0.5", "0.7"]
    assert "differ in `score`" in run("table mine.csv --rows model", code=2)
    assert "differ in `score`" in run("plot mine.csv --x model", code=2)
    Path("mine.csv").write_text("model,score\na,0,5\n")
    assert "line 2: 3 cells, but 2 headings" in run("table mine.csv", code=2)


def test_users_text_stays_text(run):
    store([model_row(name) for name in ODD])
    run("table decode --title 'a_b & c' -o t.md t.tex t.svg")
    assert r"\[1\] \*x\* \<b\>\|\`" in Path("t.md").read_text()
    source = Path("t.tex").read_text()
    assert r"a\_b \& 50\% \#1 \$x\$ \{y\} \textasciitilde{}\textasciicircum{} \textbackslash{}z" in source
    assert source.isascii() and r"\toprule" in source
    run("plot decode -o p.svg")
    for picture in ("t.svg", "p.svg"):
        assert {ODD[0], "=1+1", "007"} <= set(ElementTree.parse(picture).getroot().itertext())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_alone_and_in_a_paper(run):
    store([model_row(name, 1e-7 * n, n, val_loss=-1.5, flags="a_b") for name in ODD for n in (1, 2)])
    run(
        "table decode --rows checkpoint --columns context --value median_ms val_loss --title '5% [x]' -o t.tex"
    )
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\typeout{WENT ON}\end{document}"
    Path("paper.tex").write_text(paper)
    for name in ("t", "paper"):
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "-draftmode", name], capture_output=True, input=b""
        )
        assert done.returncode == 0, done.stdout
    assert b"WENT ON" in done.stdout


def drawn(rows, **choices):
    figure, notes = plot(selected(store(rows), Choices(**choices)))
    return figure, " ".join(notes)


def test_a_line_has_its_figures_and_bars_but_no_failed_point():
    figure, notes = drawn(sweep())
    (axes,) = figure.axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Context (tokens)", "Median time (ms)")
    assert (axes.get_xscale(), axes.get_yscale(), figure.get_figwidth()) == ("log", "log", 3.4)
    dots = [line for line in axes.lines if line.get_marker() in ("o", "s")]
    assert {(*at, line.get_mfc() == "white") for line in dots for at in line.get_xydata()} == {
        (256, 5.678, False),
        (1024, 10.123, True),
        (256, 2.345, False),
    }
    assert list(axes.collections[0].get_segments()[0][:, 1]) == pytest.approx([5.678 / 1.03, 5.678 * 1.03])
    assert [cross.xy for cross in axes.texts] == [(1024, 0), (8192, 0)]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["zeta", "alpha †"]
    assert "1 wrong, 1 skipped" in notes and "Hollow: flagged noisy" in notes


@pytest.mark.parametrize("choices", ["", "--x checkpoint", "--x checkpoint --kind dot"])
def test_the_report_reads_the_true_value_of_each_mark(run, choices):
    store(sweep())
    run(f"plot decode {choices} -o p.png")
    (panel,) = taken(Path("p.png").read_bytes())[1]["panels"]
    said = sorted(" ".join([mark["name"], *mark["values"]]) for mark in panel["marks"])
    wanted = [
        ("zeta", "256", "5.678 (5.513 to 5.848)"),
        ("zeta", "1", "10.12 (9.828 to 10.43)"),
        ("alpha", "2.345"),
    ]
    assert len(said) == 3
    assert all(any(all(part in text for part in parts) for text in said) for parts in wanted), said


def test_names_get_bars_from_zero_or_dots_for_a_wide_range():
    (axes,) = drawn(sweep(), x=["checkpoint"], filter="context=1024")[0].axes
    assert ([bar.get_height() for bar in axes.patches], axes.get_ylim()[0]) == ([10.123], 0)
    assert [text.get_text() for text in axes.texts] == ["wrong"]
    (axes,) = drawn([row(10.0**n, case=f"a rather long name {n}") for n in range(4)])[0].axes
    assert (len(axes.patches), axes.get_xscale(), axes.get_xlabel()) == (0, "log", "Median time (ms)")


def test_panels_share_scales_and_a_model_keeps_its_colour():
    table = paced_tables(model_tables(["c", "a", "b"], engines=("xla", "native")), "a")["decode"]
    figure, _ = drawn(table, colour=["checkpoint"], panel=["engine"], filter="checkpoint!=a")
    assert [axes.get_title() for axes in figure.axes] == ["xla", "native"]
    assert figure.axes[0].get_ylim() == figure.axes[1].get_ylim()
    colours = dict(zip(table["checkpoint"], Lineup(table).colours(table), strict=True))
    shown = [to_hex(handle.get_color()) for handle in figure.legends[0].legend_handles]
    assert shown == [to_hex(colours[name]) for name in "cb"]


def test_a_sweeps_bars_have_their_models_colours_and_alike_ones_become_dots():
    table = sweep_tables(grid(attention=["mha", "gqa"], dim=[8, 16]))["decode"].query("context == 64")
    (axes,) = drawn(table, x=["attention"], filter="dim=8")[0].axes
    theirs = Lineup(table).colours(table.query("dim == 8"))
    assert [to_hex(bar.get_facecolor()) for bar in axes.patches] == list(map(to_hex, theirs))
    figure, _ = drawn(table, x=["engine"], colour=["checkpoint"])
    assert len({(each.get_color(), each.get_marker()) for each in figure.legends[0].legend_handles}) == 4


def test_a_sweeps_model_has_one_colour_in_two_engines():
    table = sweep_tables(grid(attention=["mha", "gqa"]), engines=("xla", "native"))["decode"]
    shown = [to_hex(each.get_color()) for each in drawn(table)[0].legends[0].legend_handles]
    assert shown == list(map(to_hex, Lineup(table).colours(table.query("context == 64"))))


def test_panels_of_two_keys_form_a_grid_and_skipped_values_make_no_sweep():
    table = sweep_tables(grid(attention=["mha", "gqa", "mla"], dim=[8, 16]))["decode"]
    figure, _ = drawn(table, panel=["attention", "dim"])
    assert figure.axes[0].get_gridspec().get_geometry() == (3, 2)
    table = sweep_tables(grid(dim=[8, 9, 16]))["decode"].query("context <= 128").copy()
    table.loc[table["dim"] == 9, "status"] = "skipped"
    assert drawn(table)[0].axes[0].get_xlabel() == "Context (tokens)"


def test_a_table_that_an_earlier_config_left_moves_no_colour(run):
    def colours():
        run("plot decode -o p.svg")
        return set(re.findall("#[0-9a-f]{6}", Path("p.svg").read_text()))

    store([model_row("b"), model_row("c")])
    before = colours()
    store([model_row("a")], "train")
    assert colours() == before


def test_a_split_step_shows_its_parts_free_of_drift(run):
    parts = {"attention_ms": 8.44, "feed_forward_ms": 6.2, "head_ms": 4.2, "rest_ms": 1.2, "pct_of_step": 100}
    rows = [paced_row(name, 10, drift=2, context=n, **parts) for name in "ab" for n in (64, 256)]
    store(rows, "breakdown")
    assert cells(run("table breakdown --no-intervals"))[1] == [
        "a",
        "64",
        "4.2",
        "3.1",
        "2.1",
        "0.6",
        "10.00",
        "100",
    ]
    assert cells(run("table breakdown --rows checkpoint"))[1][1::2] == ["4.2", "3.1", "2.1", "0.6"]
    figure, _ = drawn(rows)
    names = [text.get_text() for text in figure.legends[0].get_texts()]
    assert names == ["Attention", "Feed forward", "Head", "Rest"]
    assert [axes.get_title() for axes in figure.axes] == ["a", "b"]
    assert {y for line in figure.axes[0].lines for y in line.get_ydata()} == {4.22, 3.1, 2.1, 0.6}
    assert drawn(rows, colour=["checkpoint"])[0].axes[0].get_ylabel() == "Steady time (ms)"


def test_the_figures_of_a_paced_row_are_all_of_one_time(run):
    store([paced_row("a", 10, drift=2, gflops_per_s=0.25)])
    assert cells(run("table decode --no-intervals"))[1] == ["a", "10.00", "100.0", "10.00", "0.500"]


def test_the_remark_on_fonts_clears_a_title(monkeypatch):
    monkeypatch.setattr(lettering, "_installed", list)
    figure = sheet(replace(Grid.saying("a", "模型"), title="A title"))
    with lettering.quietly():
        lettering.make_drawable(figure, has_viewers_fonts=False)
    boxes = {text.get_text(): text.get_window_extent() for text in figure.texts}
    assert boxes[lettering.REMARK].y0 >= boxes["A title"].y1 - 1


def test_the_suffix_gives_the_format_even_if_nothing_was_measured(run):
    store([unmeasured("a"), unmeasured("b", "oom")])
    assert [line[-1] for line in cells(run("table decode"))[1:]] == ["error", "oom"]
    run("plot decode")
    run("table decode -o t.png")
    assert Path("decode_plot.pdf").read_bytes().startswith(b"%PDF")
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")
