import html
import json
import os
import re
import shutil
import subprocess

import pytest
from made_tables import calibration_rows, frame, model_row, model_tables, row, through_csv, unmeasured

from steadybench.models.serving import serving_table
from steadybench.models.summary import summary_table
from steadybench.pipeline import registry
from steadybench.plugin import Suite
from steadybench.report import frames, style
from steadybench.report.limits import add_limits
from steadybench.report.page import render
from steadybench.report.page.answers import Answer, Line, Race, answers
from steadybench.report.page.grids import figure

SUITES = list(registry.SUITES.values())
AWKWARD = [
    "<script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    "=1+1",
    "{{ 7*7 }}",
    "é&amp;",
]
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
# Runs in the page after its own script, and leaves what it saw in an attribute.
DRIVER = """
const grid = document.querySelector("#table-sparse"), seen = {};
const heads = [...grid.querySelectorAll("th")], at = (name) => heads.findIndex((h) => h.textContent === name);
const column = (name) => [...grid.querySelector("tbody").rows].map((row) => row.cells[at(name)].textContent);
const type = (where, text) => {
  const box = where.querySelector("[type=search]");
  box.value = text;
  box.dispatchEvent(new Event("input"));
  return where.querySelector("output").textContent;
};
grid.closest("details").open = true;
seen.firstPage = column("n").length;
heads[at("median_ms")].querySelector("button").click();
seen.rising = column("median_ms").slice(0, 3);
heads[at("median_ms")].querySelector("button").click();
seen.falling = column("median_ms").slice(0, 2);
grid.querySelector(".more").click();
seen.secondPage = column("n").length;
type(grid, "CONV n<=10 n>8");
seen.filtered = column("n");
seen.hardwareShown = [heads[at("hardware")].offsetWidth > 0];
grid.querySelector("[type=checkbox]").click();
seen.hardwareShown.push(heads[at("hardware")].offsetWidth > 0);
seen.names = [...document.querySelectorAll("#table-summary td:first-child")].map((cell) => cell.textContent);
seen.formula = type(document.querySelector("#table-summary"), "=1+1");
seen.images = [...document.images].map((image) => image.naturalWidth > 0);
seen.requests = performance.getEntriesByType("resource").length;
seen.ran = window.ran ?? 0;
seen.overflows = document.documentElement.scrollWidth > innerWidth;
document.body.dataset.seen = JSON.stringify(seen);
"""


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
    assert list(sections) == ["answers", "plots", "tables", "failures", "warnings", "environment"]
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


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on the PATH")
def test_in_a_browser_tables_sort_and_filter_and_names_stay_text(tmp_path):
    tables = model_tables(AWKWARD)
    tables |= {"summary": summary_table(**tables), "serving": serving_table(tables["batch"], [100], [100])}
    sparse = [row(float(n), case="conv", backend="builtin", n=n) for n in range(1200, 7, -1)]
    tables["sparse"] = frame([*sparse, {"case": AWKWARD[1], "status": "error", "note": AWKWARD[0]}])
    style.save(style.empty("A plot", "of nothing"), tmp_path / "plot.png")
    tables = {name: through_csv(table, tmp_path) for name, table in tables.items()}
    page = render(tables, {"plot": tmp_path / "plot.png"}, [{"host": AWKWARD[0]}], SUITES)
    (tmp_path / "plot.png").unlink()
    driver = f"<script>addEventListener('load', () => {{{DRIVER}}})</script></body>"
    (tmp_path / "report.html").write_text(page.replace("</body>", driver), encoding="utf-8")
    options = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/user",
    ]
    options += ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium refuses to sandbox as root
    command = [BROWSER, *options, "--dump-dom", (tmp_path / "report.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    found = re.search(r'data-seen="([^"]*)"', shown.stdout)
    assert found, shown.stderr
    assert json.loads(html.unescape(found[1])) == {
        **{"firstPage": 200, "secondPage": 600, "rising": ["8", "9", "10"], "falling": ["1,200", "1,199"]},
        **{
            "filtered": ["10", "9"],
            "hardwareShown": [False, True],
            "names": AWKWARD,
            "formula": "1 of 5 rows",
        },
        **{"images": [True], "requests": 0, "ran": 0, "overflows": False},
    }
