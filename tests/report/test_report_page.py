import base64
import io
import re

import numpy as np
import pytest
from made_tables import calibration_rows, frame, model_row, model_tables, paced_row, row, unmeasured
from PIL import Image

from steadybench.models.serving import serving_table
from steadybench.models.summary import summary_table
from steadybench.pipeline import registry
from steadybench.plugin import Suite
from steadybench.report import frames, style
from steadybench.report.limits import add_limits
from steadybench.report.page import libraries, render
from steadybench.report.page.answers import Answer, Line, Race, answers
from steadybench.report.page.grids import figure
from steadybench.report.page.guides import Guide

SUITES = list(registry.SUITES.values())
ONE_ROUND = {"ci_low_ms": None, "ci_high_ms": None}


def said(title, **tables):
    found = answers({name: frame(rows) for name, rows in tables.items()}, SUITES)
    (answer,) = [answer for answer in found if answer.title == title]
    return [(line.name, line.detail) for line in answer.lines]


def test_a_clear_leader_is_named_with_its_margin():
    decode = [model_row("a", 2.0), model_row("b", 1.0), model_row("c", 0.1, context=8)]
    ((name, detail),) = said("Fastest", decode=decode)
    assert name == "b" and "1,000 tokens/s (971 to 1,030)" in detail and "2.00 times as fast as a" in detail
    assert "Not measured at this length: 1" in detail
    assert said("Too close to call", decode=decode)[0][0] == "None"


@pytest.mark.parametrize(
    "cells",
    [
        {"median_ms": 1.08, "spread": 1.001},
        {"median_ms": 1.5, "spread": 2},
        {"median_ms": 1.9, "ci_low_ms": None},
    ],
)
def test_a_small_gap_an_overlap_or_a_missing_interval_is_too_close_to_call(cells):
    decode = [model_row("a", 1.0, spread=1.001), model_row("b", **cells)]
    assert "Too close to call against b" in said("Fastest", decode=decode)[0][1]
    assert said("Too close to call", decode=decode)[0][1].startswith("a and b")


def test_one_round_can_show_a_large_difference():
    decode = [model_row(name, ms, ci_low_ms=None, ci_high_ms=None) for name, ms in (("a", 1), ("b", 3))]
    assert said("Fastest", decode=decode) == [("a", "1,000 tokens/s. 3.00 times as fast as b.")]


def test_devices_are_ranked_apart():
    decode = [
        model_row("a", 1),
        model_row("b", 2),
        model_row("a", 9, device="x"),
        model_row("b", 5, device="x"),
    ]
    assert [name for name, _ in said("Fastest", decode=decode)] == ["a", "b"]


def test_cache_and_front():
    decode = [
        model_row("quick", 1, kb=2, val_loss=3.0),
        model_row("good", 3, kb=8, val_loss=2.0),
        model_row("lean", 4, kb=1, val_loss=3.5),
        model_row("twin", 5, kb=1, val_loss=4.0),
    ]
    assert said("Smallest cache", decode=decode)[0] == ("lean; twin", "1 kB a token.")
    assert [name for name, _ in said("Pareto front", decode=decode)] == [
        "quick",
        "good",
        "lean",
        "quick",
        "good",
    ]


def test_the_other_suites_have_answers_too():
    matmul = [row(ms, implementation=name, flops=2e6, n=100) for name, ms in (("jax", 2), ("torch", 1))]
    assert said("Fastest", matmul=matmul)[0][0] == "torch"
    times = [("builtin", 1, 1), ("builtin", 2, 1), ("builtin", 3, 50), ("peer", 1, 2), ("peer", 2, 8)]
    ((name, detail),) = said("Sparse back ends", sparse=[row(ms, backend=b, n=n) for b, n, ms in times])
    assert name == "peer" and detail.startswith("0.25 times as fast") and "over 2 points" in detail
    duel = row(checkpoint="b", baseline="a", ratio=1.2, ci_low=1.1, ci_high=1.3, verdict="slower")
    assert said("Head to head", head_to_head=[duel]) == [
        ("b", "slower: 1.200 times the time of a (1.100 to 1.300).")
    ]
    limited = [row(10, flops=4e8, bytes=1e3), row()]
    add_limits(limited, calibration_rows())
    assert said("Distance to the limit", cases=limited) == [("cases", "40%. Usual limit: compute.")]


def test_the_answers_keep_their_order():
    tables = model_tables(["a", "b"])
    tables["serving"] = serving_table(tables["batch"], [100], [100])
    tables["sparse"] = frame([row(backend=name, n=1) for name in "ab"])
    duel = row(checkpoint="b", baseline="a", ratio=1.2, ci_low=1.1, ci_high=1.3, verdict="slower")
    tables["head_to_head"] = frame([duel])
    tables["cases"] = frame([row(binding_limit="compute", pct_of_peak_compute=9, pct_of_peak_bandwidth=1)])
    assert [answer.title for answer in answers(tables, SUITES)] == [
        *("Fastest", "Smallest cache", "Pareto front", "Too close to call", "Head to head", "Serving"),
        *("Sparse back ends", "Distance to the limit"),
    ]


def sorting_answers(tables):
    rows = frames.timed(tables.get("sorting"))
    yield Race("Sorting", rows.assign(name=rows["algorithm"], rate=1e3 / rows["median_ms"]), "sorts/s")
    yield Answer("Stable sorts", [Line("", "merge")])
    yield Guide("sorting", "One sort.", {"algorithm": "How it <sorts>."})


def raising_answers(tables):
    del tables["sorting"]["algorithm"]
    yield Answer("Half an answer", [Line("", "x")])
    raise ValueError("out of luck")


def nameless_answers(tables):
    yield Race("Half an answer", tables["sorting"], "sorts/s")


def sorting_page(*functions):
    names = tuple(name if ":" in name else f"{__name__}:{name}" for name in functions)
    suite = Suite("sorting", lambda *_: [], naming=("algorithm",), parameters=("items",), answers=names)
    rows = [row(4, algorithm="merge"), row(2, algorithm="quick")]
    rows += [row(algorithm="bogo", items=9, status="timeout")]
    return render({"sorting": frame(rows)}, {}, [], [*SUITES, suite])


def test_a_plug_ins_answers_and_names_are_on_the_page():
    page = sorting_page("sorting_answers", "sorting_answers")
    assert "<strong>quick</strong> 500 sorts/s (485 to 515). 2.00 times as fast as merge." in page
    assert page.count("Stable sorts") == 1 and "bogo, case" in page and "sorting: items 9" in page
    assert "<dt>algorithm</dt><dd>How it &lt;sorts&gt;.</dd>" in page


@pytest.mark.parametrize("broken", ["raising_answers", "nameless_answers", "no_such_module:answers"])
def test_a_plug_ins_broken_answers_cost_only_themselves(broken, capsys):
    page = sorting_page(broken, "sorting_answers")
    assert "500 sorts/s" in page and "Half an answer" not in page
    assert f"{broken} is broken" in capsys.readouterr().err


def test_our_own_broken_answers_raise():
    with pytest.raises(AttributeError):
        sorting_page("steadybench.models.answers:missing")


def test_with_several_machines_failures_and_flags_say_which():
    rows = [row(hardware="Big", flags="noisy"), row(hardware="Small", status="oom", params="n=2")]
    page = render({"unknown": frame(rows)}, {}, [], SUITES)
    sections = dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))
    assert "cpu: Small" in sections["failures"] and "unknown: n=2" in sections["failures"]
    assert "cpu: Big" in sections["warnings"]


def test_failures_warnings_and_the_environment_are_on_the_page():
    decode = [model_row(flags="noisy"), *(unmeasured("b", "crashed", "signal 11", n) for n in (64, 128))]
    environments = [
        {"hardware": {"cpu": "Some CPU"}, "libraries": {"jax": version}} for version in ("1.0", "2.0")
    ]
    page = render({"decode": frame(decode), "hat": frame()}, {}, environments, SUITES)
    sections = dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))
    assert " ".join(sections) == "overview answers plots tables failures warnings terms environment"
    assert sections["failures"].count("signal 11") == 1
    assert "noisy</strong> (1 of 1 points)" in sections["warnings"]
    assert "<dt>jax</dt><dd>1.0; 2.0</dd>" in sections["environment"]


@pytest.mark.parametrize("rows", [[], [unmeasured()]])
def test_a_run_that_measured_nothing_still_has_a_report(rows):
    tables = dict.fromkeys(("prefill", "decode", "batch", "sparse", "matmul", "head_to_head"), frame(rows))
    tables |= {"summary": summary_table(*[frame(rows)] * 3), "serving": serving_table(frame(rows), [1], [1])}
    assert "Nothing was measured" in render(tables, {}, [], SUITES)


@pytest.mark.parametrize(
    ("value", "text"), [(1234567.0, "1,234,567"), (1.23456e-5, "0.00001235"), (12.3456, "12.35"), (0.0, "0")]
)
def test_figures_keep_four_digits(value, text):
    assert figure(value) == text


def sections_of(**tables):
    page = render({name: frame(rows) for name, rows in tables.items()}, {}, [], SUITES)
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))


def test_the_page_opens_with_what_was_measured_and_how_far_to_trust_it():
    decode = [paced_row("a", 0.5, 1.04, context=n, checked=True, weights="random") for n in (64, 8192)]
    sparse = [row(backend="builtin", n=8, checked=False, **ONE_ROUND), row(n=9, spread=1.2, checked=True)]
    text = re.sub("<.*?>", "", sections_of(decode=decode, sparse=sparse)["overview"])
    expected = [
        "On cpu: Some CPU",
        "decode, 2 points",
        "context 64 to 8,192",
        "checkpoint a",
        "random weights",
    ]
    expected += [
        "3 of 4 timed points was checked",
        "±4% for a typical",
        "is ±20%",
        "no interval for 1 point of sparse",
    ]
    assert [each for each in expected if each not in text] == []


@pytest.mark.parametrize(
    ("table", "keys"), [("sparse", {"sparse.rounds"}), ("matmul", {"rounds"}), ("calibration", set())]
)
def test_advice_names_the_setting_that_gives_those_rows_more_rounds(table, keys):
    rows = [row(ms, backend=name, flags="noisy", n=8, **ONE_ROUND) for name, ms in (("a", 1), ("b", 1.5))]
    sections = sections_of(**{table: rows})
    advice = sections["overview"] + sections["answers"] + sections["warnings"]
    assert set(re.findall(r"<code>([\w.]*rounds)</code>", advice)) == keys


@pytest.mark.parametrize(
    ("tables", "keys"),
    [
        ({"decode": [paced_row("a"), paced_row("b", 1.01)]}, ["precision", "baseline"]),
        (
            {"decode": [paced_row("a"), paced_row("b", 1.01, flags="imprecise")]},
            ["pacing_budget_s", "baseline"],
        ),
        ({"decode": [model_row("a"), model_row("a", 1.5, engine="native", **ONE_ROUND)]}, ["rounds"]),
        ({"matmul": [row(ms, implementation=str(ms), flops=9) for ms in (1, 1.01)]}, []),
    ],
)
def test_a_close_pair_gets_only_the_advice_that_could_settle_it(tables, keys):
    found = answers({name: frame(rows) for name, rows in tables.items()}, SUITES)
    (remark,) = [each.remark for each in found if each.title == "Too close to call"]
    assert re.findall("`(.*?)`", remark) == [*keys, "steadybench compare"]


@pytest.mark.parametrize(
    ("cells", "is_close"),
    [
        ({"median_ms": 1.5} | ONE_ROUND, True),
        ({"median_ms": 2.5} | ONE_ROUND, False),
        ({"median_ms": 1.2, "spread": 1.3}, True),
        ({"median_ms": 1.5}, False),
    ],
)
def test_the_cards_agree_on_how_sure_a_figure_is(cells, is_close):
    rows = [model_row("a", flags="noisy", val_loss=2), model_row("b", val_loss=2, **cells)]
    scores = {"perplexity": 9, "bits_per_byte": 1, "median_ms": None}
    serving = serving_table(frame(rows), [100], [100]).to_dict("records")
    details = [
        said("Fastest", decode=rows)[0][1],
        said("Serving", batch=rows, serving=serving)[0][1],
        said("Speed and quality", decode=rows, quality=[each | scores for each in rows])[0][1],
    ]
    assert all("1,000 tokens/s (971 to 1,030)" in detail for detail in details)
    for detail in [*details, said("Pareto front", decode=rows)[0][1]]:
        assert ("too close to call" in detail.lower()) == is_close and "Flagged noisy" in detail


def test_backticks_in_a_name_mark_no_code():
    name = "a`b``c`"
    rows = [paced_row(name, 1 + n, pacer=name, engine=engine) for n, engine in enumerate("xy")]
    page = render({"decode": frame(rows)}, {}, [], SUITES)
    assert f"with a pacer: {name}." in page and f"Variants of {name}." in page


def test_random_weights_get_no_advice_to_score_them():
    for weights, is_advised in (("random", False), ("trained", True)):
        assert (
            "<code>quality</code>" in sections_of(decode=[model_row(weights=weights)])["answers"]
        ) == is_advised


def test_many_verdicts_of_one_kind_do_not_crowd_out_the_others():
    own = {"baseline": "a", "ci_low": None}
    duels = [row(checkpoint=f"s{n}", ratio=2 + n, verdict="slower", **own) for n in range(20)]
    shown = said(
        "Head to head", head_to_head=[*duels, row(checkpoint="f", ratio=0.9, verdict="faster", **own)]
    )
    assert [name for name, _ in shown] == [*(f"s{n}" for n in range(19, 12, -1)), "f"]


def test_large_pictures_are_shrunk_for_mailing(tmp_path, monkeypatch):
    style.save(style.empty("A plot", "of nothing"), path := tmp_path / "plot.png")
    monkeypatch.setattr("steadybench.report.page.MAX_PICTURE_BYTES", 0)
    data = base64.b64decode(re.search('image/png;base64,(.*?)"', render({}, {"plot": path}, [], []))[1])
    before, after = (np.array(Image.open(each).convert("RGB"), int) for each in (path, io.BytesIO(data)))
    assert len(data) < path.stat().st_size and abs(after - before).mean() < 0.5 and after[0, 0].min() == 255


def test_a_verdict_settles_a_pair_that_its_times_leave_open():
    decode = [model_row("a", val_loss=2), model_row("b", 1.05, val_loss=1)]
    duel = model_row(
        "b", case="decode", baseline="a", ratio=1.05, ci_low=1.04, ci_high=1.06, verdict="slower"
    )
    assert said("Fastest", decode=decode, head_to_head=[duel])[0][1].endswith(
        ". Head to head, b is slower than a."
    )
    assert said("Too close to call", decode=decode, head_to_head=[duel])[0][0] == "None"
    assert "too close" not in str(said("Pareto front", decode=decode, head_to_head=[duel]))
    for other in ({"verdict": "inconclusive"}, {"context": 8}, {"device": "other"}, {"case": "prefill"}):
        assert "Too close" in said("Fastest", decode=decode, head_to_head=[duel | other])[0][1]


def test_without_its_libraries_the_page_keeps_plain_tables(monkeypatch, capsys):
    monkeypatch.setattr(libraries, "find_spec", lambda name: None)
    assert "<td>merge</td>" in sorting_page()
    assert "`itables`" in capsys.readouterr().err
