"""The table of every variant, the choice within a loss, and the plot and page that repeat it."""

import math

import pytest
from made_tables import (
    DEPLOYED,
    SMOL,
    calibration_rows,
    deployed_rows,
    frame,
    model_row,
    row,
    through_csv,
    together,
    unmeasured,
)
from matplotlib.text import Text

from steadybench.calibration.roofline import roofline
from steadybench.compare.plots import forest_plot
from steadybench.files.terminal import width
from steadybench.models import plots, ranking
from steadybench.models.closing import closing_lines
from steadybench.models.quality import AS_CHANCE
from steadybench.models.serving import serving_table
from steadybench.models.summary import summary_table
from steadybench.pipeline.registry import SUITES
from steadybench.report import style
from steadybench.report.limits import add_limits
from steadybench.report.page import render
from steadybench.report.page.answers import answers

BENCH = ("prefill", "decode", "quality")
CHOICE = "Fastest within 5% of the perplexity of float32: llama.cpp Q8_0 (+0.6%)"


def said(tables, suites=BENCH, bench=True):
    texts = {
        suite: [{name: "" if cell is None else str(cell) for name, cell in r.items()} for r in tables[suite]]
        for suite in suites
    }
    lines = list(closing_lines(texts, bench))
    assert all(width(line) <= 110 and line.isprintable() for line in lines), lines
    return lines


def prose(*arguments):
    return " ".join(" ".join(said(*arguments)).split())


def words(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def frames(tables):
    return {name: frame(rows) for name, rows in tables.items()}


def choice(tables):
    (found,) = ranking.tradeoffs(frames(tables))
    return found.choice


def change(tables, suite, format, context=None, **cells):
    for each in tables[suite]:
        if each["format"] == format and context in (None, each.get("context")):
            each.update(cells)
    return tables


def swept():
    return together(
        deployed_rows(DEPLOYED[:1]),
        deployed_rows(DEPLOYED[2:4], settings="cache_type=f16 flash_attention=off"),
        deployed_rows(DEPLOYED[2:4], settings="cache_type=f16 flash_attention=on", slowness=0.5),
    )


@pytest.mark.parametrize("bench", [True, False])
def test_one_table_has_every_variant_and_names_the_choice_and_its_tie(bench):
    tables = deployed_rows()
    for dtype in ("int8", "int4"):
        skip = unmeasured(SMOL, "skipped", f"the engine native has no {dtype}", engine="native", dtype=dtype)
        tables["decode"].append(skip)
    lines = said(tables, bench=bench)
    fastest_first = sorted(DEPLOYED, key=lambda each: each[4])
    assert lines[0].startswith(SMOL) and SMOL not in " ".join(lines[1:13])
    assert [line.split()[:2] for line in lines[3:13]] == [[each[0], each[2]] for each in fastest_first]
    expected = "llama.cpp Q8_0 8.5 143 618 114 2.11x (2.04-2.18) 26.40 +0.6% 0.0037 96.0% *"
    assert " ".join(lines[5].split()) == expected
    text = " ".join(lines)
    assert CHOICE in text and "Too close to call against it (~): onnxruntime int8" in text
    assert "Past the limit, onnxruntime int4 (+35.6%) is 1.45x (1.38-1.52) as fast" in text
    assert lines[-1] == "Skipped: the engine native has no int8 or int4"


@pytest.mark.parametrize(("limit", "format"), [(0, "float32"), (1, "Q8_0"), (10, "Q4_K_M"), (50, "int4")])
def test_the_limit_comes_from_the_rows(limit, format):
    tables = deployed_rows(reference_perplexity=26.25)
    tables["quality"] = [each | {"max_loss": limit} for each in tables["quality"]]
    found = choice(tables)
    assert next(each for each in found.variants if each.subject == found.fastest).cell("format") == format


def test_one_wrong_point_rules_a_variant_out_and_failures_show():
    tables = change(deployed_rows(), "prefill", "Q8_0", 64, status="wrong")
    change(change(tables, "decode", "INT8_ASYM", status="crashed"), "quality", "int4", status="oom")
    text = prose(tables)
    assert "llama.cpp Q8_0 8.5 143 wrong wrong - wrong - - -" in text and "2,081 crashed" in text
    assert (
        "float32: onnxruntime int8 (+0.6%)" in text
        and "Wrong output, so not considered: llama.cpp Q8_0" in text
    )
    assert (
        ") oom - - -" in text and "Without a score on this text, so not considered: onnxruntime int4" in text
    )


def test_without_a_float32_row_the_loss_is_against_the_reference_or_says_that_it_is_not():
    rounded = [each for each in DEPLOYED if each[1] == "int4"]
    text = prose(deployed_rows(rounded, reference_perplexity=26.25))
    assert "of float32: none. The nearest that was timed is llama.cpp Q4_K_M (+7.0%)" in text
    text = prose(deployed_rows(rounded))
    assert (
        "perplexity of llama.cpp Q4_K_M: llama.cpp Q4_K_M (+0.0%)" in text
        and "float32 was not scored" in text
    )


def test_a_lone_rounded_variant_has_no_loss_and_is_no_choice():
    tables = deployed_rows(DEPLOYED[3:4])
    text = prose(tables) + words(plots.pareto(frame(tables["decode"]), frame(tables["quality"])))
    assert " 28.10 - " in text and "+0.0%" not in text and "Fastest" not in text and "not known" in text


def test_checkpoints_compare_by_bits_per_byte_and_not_by_perplexity():
    # Its tokens are short, so it has the lower perplexity though it predicts the text worse.
    letters = [("native", "float32", "float32", 538, 1, 10, 3.0, 0, 1)]
    tables = together(deployed_rows(DEPLOYED[:3]), deployed_rows(letters, "letters", tokens_per_byte=1))
    found = choice(tables)
    assert found.fastest[:3] == (SMOL, "llama.cpp", "int8")
    in_the_others_tokens = 2 ** (math.log2(3) / 0.22)
    loss = found.losses["letters", "native", "float32", ""]
    assert loss == pytest.approx(100 * (in_the_others_tokens / 26.25 - 1))
    assert "bits per byte" in prose(tables) and f"For {SMOL} alone" in prose(tables)
    tables["quality"][-1]["text"] = "other.txt"
    assert "not considered: letters" in prose(tables)


def test_ready_made_files_lose_against_their_reference():
    own = {"dtype": "stored", "reference": SMOL, "reference_perplexity": 26.25}
    files = [deployed_rows([each], f"{each[2]}.gguf", **own) for each in DEPLOYED[2:4]]
    assert f"of {SMOL} in float32: Q8_0.gguf Q8_0 (+0.6%)" in prose(together(*files))


@pytest.mark.parametrize(("perplexity", "against"), [(26.2, SMOL), (20, "a.gguf")])
def test_a_file_that_is_better_by_luck_is_not_the_reference(perplexity, against):
    file = deployed_rows([(*DEPLOYED[2][:6], perplexity, None, None)], "a.gguf", dtype="stored")
    assert choice(together(deployed_rows(DEPLOYED[:1]), file)).against.startswith(against)


def test_bench_prints_the_points_that_a_row_has_no_room_for():
    tables = deployed_rows()
    assert "decode @128 " in prose(tables) and "decode @128" not in prose(tables, BENCH, False)
    single = {
        name: [each for each in rows if each.get("context", 256) == 256] for name, rows in tables.items()
    }
    assert prose(single).count("engine") == 1


def test_what_is_amiss_with_a_score_is_said():
    tables = change(deployed_rows(), "quality", "Q8_0", note=f"of the load; {AS_CHANCE}, so it is broken")
    text = prose(change(tables, "quality", "int4", status="skipped", note="it has no tokenizer"))
    assert f"Note on llama.cpp Q8_0: {AS_CHANCE}, so it is broken." in text and "of the load" not in text
    assert text.endswith("No quality for onnxruntime, int4: it has no tokenizer")


def test_another_choice_at_the_shortest_context_is_said():
    tables = change(deployed_rows(), "decode", "INT8_ASYM", 64, steady_ms=1.75, relative=0.1)
    change(tables, "decode", "INT8_ASYM", 64, relative_low=0.09, relative_high=0.11)
    assert "For decoding with 64 tokens of context, the choice is openvino INT8_ASYM" in prose(tables)


def test_quality_alone_prints_and_draws():
    tables = deployed_rows(kl=None, top1=None)
    text = prose(tables, ["quality"])
    assert (
        "onnxruntime int4 int4 5.1 86.0 35.60 +35.6%" in text and "Fastest" not in text and "KL" not in text
    )
    assert "Weights (MB)" in words(plots.pareto(frame(), frame(tables["quality"])))
    assert len(summary_table(frame(), frame(), frame(), frame(tables["quality"]))) == len(DEPLOYED)


def test_long_and_odd_names_become_notes():
    odd = [deployed_rows(checkpoint=f"\x1b[2J{'模型' * 20}{n}", settings=f"{'x' * 30}={n}") for n in range(2)]
    assert f"[2] {'x' * 30}=1" in (text := prose(together(*odd))) and "engine format" in text


def test_settings_tell_rows_apart_everywhere():
    tables = swept()
    for suites in (BENCH, ["decode"]):
        assert sum(line.count("x (") for line in said(tables, suites, bench=False)[:8]) == 4
    assert "int4 (Q4_K_M)" in prose(tables, ["decode"])
    found = frames(tables)
    summary, serving = summary_table(**found), serving_table(found["batch"], [4000], [100])
    assert len(summary) == len(serving) == ranking.entry_names(ranking.timed(found["decode"])).nunique() == 5
    assert summary.loc[1, ["format", "perplexity", "top1"]].tolist() == ["Q8_0", 26.4, 0.96]
    assert serving.loc[1, "memory_mb"] == pytest.approx(143 + 23.04 * 256 * 16 / 1e3)
    own = {"checkpoint": "b", "baseline": "a", "engine": "e", "dtype": "int8", "context": 8, "batch_size": 1}
    own |= {"ratio": 1.2, "ci_low": 1.1, "ci_high": 1.3, "verdict": "slower", "threshold_pct": 5}
    assert "b, k=2: case 8" in words(forest_plot(frame(row(settings=f"k={n}", **own) for n in (1, 2))))


def test_the_page_opens_with_the_choice_and_keeps_caches_apart(tmp_path):
    tables = {name: through_csv(table, tmp_path) for name, table in frames(deployed_rows()).items()}
    first, *rest = answers(tables, SUITES.values())
    assert f"{first.lines[0].question}: {first.lines[0].name}" == CHOICE
    assert '<details id="of-quality" open>' in render(tables, {}, [], list(SUITES.values()))
    (cache,) = [each for each in rest if each.title == "Smallest cache"]
    assert cache.lines[0].name.count("llama.cpp") == 3 and cache.lines[0].detail == "23.04 kB a token."


@pytest.mark.parametrize("copies", [1, 3])
def test_the_plot_names_the_choice_and_no_label_covers_another(copies):
    own = (deployed_rows(settings=f"k={n}" * bool(n), slowness=1 + n / 5) for n in range(copies))
    tables = frames(together(*own))
    figure = plots.pareto(tables["decode"], tables["quality"])
    assert CHOICE in words(figure) and "openvino INT4_ASYM" in words(figure)
    for axes in figure.axes:
        boxes = [text.get_window_extent() for text in axes.texts if text.get_text()]
        assert len(boxes) == 10 * copies and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_without_scores_the_plot_says_how_to_get_them():
    decode = frame(deployed_rows(val_loss=2.0)["decode"])
    assert "leave out what quantising costs" in words(plots.pareto(decode))
    assert "add `quality` to `suites`" in words(plots.pareto(frame([model_row()])))
    skipped = frame([unmeasured(status="skipped", note="it has no tokenizer")])
    assert "it has no tokenizer" in words(plots.pareto(frame([model_row()]), skipped))


def test_ten_variants_share_one_panel_with_a_look_each():
    figure = plots.decode_scaling(frame(deployed_rows()["decode"]))
    legend = figure.axes[0].get_legend()
    assert len(figure.axes) == 2 and "llama.cpp, Q4_K_M" in [text.get_text() for text in legend.texts]
    assert len({(line.get_color(), line.get_marker()) for line in legend.get_lines()}) == len(DEPLOYED)
    assert style.label(SMOL) in figure.axes[0].get_title()


def test_the_compute_peak_is_that_of_the_arithmetic():
    rows = [
        row(dtype="int4", compute_type="float32", flops=5e7, bytes=2e6),
        row(dtype="float32", compute_type="int8", flops=3e8, bytes=2e6),
        row(dtype="stored", compute_type="int8", flops=1e6, bytes=11e6),
    ]
    add_limits(rows, calibration_rows())
    assert [each["pct_of_peak_compute"] for each in rows] == [pytest.approx(50), None, None]
    assert [each["binding_limit"] for each in rows] == ["compute", None, "memory bandwidth"]
    assert rows[2]["pct_of_peak_bandwidth"] == pytest.approx(50.5) and not rows[1]["flags"]
    figure = roofline({"decode": frame(rows), "calibration": frame(calibration_rows())})
    assert (
        "No peak is measured for int8:" in words(figure)
        and len(figure.axes[0].collections[0].get_offsets()) == 3
    )
