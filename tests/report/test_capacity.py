"""capacity.csv from made-up times, with its plot, its card and the lines that end a run."""

import csv
import subprocess
import sys

import pytest
from made_tables import frame, model_row, paced_row, through_csv, unmeasured

from steadybench.files.terminal import width
from steadybench.models.capacity.answers import answers
from steadybench.models.capacity.closing import closing_lines
from steadybench.models.capacity.plot import capacity
from steadybench.models.capacity.table import COLUMNS, capacity_table
from steadybench.models.serving import serving_table
from steadybench.pipeline.config import parse_config
from steadybench.report import style
from steadybench.report.tables import write_table


def serving(**given):
    usual = {"prompt_tokens": 100, "output_tokens": 21, "batch_sizes": [2, 4]}
    return parse_config({"serving": usual | given})["serving"]


def points(name="a", slowness=1.0, make=model_row, **cells):
    """A prefill takes 200 ms. A step takes 8 + 2 ms a sequence, and each sequence's cache ends at 1.21 MB."""
    cells |= {"kb": 10.0}
    steps = [
        make(name, slowness * (8 + 2 * size), context=context, batch_size=size, case="decode", **cells)
        for size in (1, 2, 4)
        for context in (100, 121)
    ]
    return [*steps, make(name, slowness * 200, context=100, case="prefill", **cells)]


def only_row(rows, **given):
    (row,) = capacity_table(frame(rows), **serving(**given)).to_dict("records")
    return row


def said(table, folder):
    write_table(folder / "capacity.csv", table)
    with open(folder / "capacity.csv", newline="") as file:
        lines = list(closing_lines(list(csv.DictReader(file))))
    assert max(map(width, lines)) <= 100
    (card,) = answers({"capacity": through_csv(table, folder)})
    return " ".join(lines), card


def test_a_row_is_within_its_limits_and_counts_the_prefill():
    row = only_row(points(), ttft_limit_ms=600, latency_limit_ms=40)
    assert (row["status"], row["estimate"], row["times"]) == ("ok", "simulated", "median")
    assert (row["idle_ttft_ms"], row["idle_token_ms"], row["idle_request_ms"]) == pytest.approx(
        (200, 10, 400)
    )
    assert 200 <= row["ttft_ms"] <= row["ttft_p95_ms"] <= 600 and 10 <= row["token_p95_ms"] <= 40
    assert 0 < row["requests_per_s"] < 0.9 / (0.2 + 20 * 0.016 / 4)
    assert row["users"] == pytest.approx(row["requests_per_s"] * row["request_ms"] / 1e3, rel=0.35)
    assert row["memory_mb"] == pytest.approx(10 + 1.21 * row["batch_size"])


def test_a_steps_time_lies_between_its_two_contexts():
    rows = [
        row | {"median_ms": 31} if (row["context"], row["batch_size"]) == (121, 1) else row
        for row in points()
    ]
    assert only_row(rows)["idle_request_ms"] == pytest.approx(200 + sum(10 + n for n in range(1, 21)))


def test_paced_rows_count_with_their_steady_times():
    paced, plain = only_row(points(make=paced_row, drift=1.5)), only_row(points())
    assert (paced["times"], paced["requests_per_s"]) == ("steady", plain["requests_per_s"])


@pytest.mark.parametrize(
    ("given", "status", "limited_by", "note"),
    [
        ({"ttft_limit_ms": 199}, "skipped", "ttft", "waits 200 ms for its first token"),
        ({"latency_limit_ms": 9}, "skipped", "latency", "waits 10.0 ms for each token"),
        ({"memory_budget_mb": 11}, "skipped", "memory", "need 11.2 MB"),
        ({"output_tokens": 413}, "skipped", "context", "513 tokens, and the model holds 512"),
        ({"output_tokens": 50}, "skipped", "", "context of 150: it was not measured"),
        ({"ttft_limit_ms": 200}, "ok", "ttft", ""),
        ({"latency_limit_ms": 12, "ttft_limit_ms": 300}, "ok", "ttft and latency", ""),
        ({"memory_budget_mb": 13}, "ok", "throughput and memory", ""),
        ({}, "ok", "throughput and end of sweep", "no batch over 4"),
        ({"output_tokens": 1}, "ok", "throughput", ""),
    ],
)
def test_a_row_says_what_limits_it(given, status, limited_by, note):
    row = only_row(points(), **given)
    assert (row["status"], row["limited_by"]) == (status, limited_by) and note in row["note"]
    assert (row["users"] > 0) == (status == "ok")


def test_no_estimate_rests_on_a_point_that_failed():
    def with_failure(place, status):
        rows = points()
        shape = {name: rows[place][name] for name in ("case", "context", "batch_size")}
        rows[place] = unmeasured(status=status, **shape)
        return only_row(rows)

    smaller = with_failure(3, "oom")  # the batch of 4 ran, but is beyond one that did not
    assert (smaller["batch_size"], smaller["limited_by"]) == (1, "throughput and next batch did not run")
    assert with_failure(5, "wrong")["status"] == "wrong"
    assert with_failure(1, "oom")["limited_by"] == "memory"
    assert with_failure(-1, "timeout")["note"] == "the prefill of 100 tokens: it broke"


def test_an_engine_that_reports_no_sizes_is_estimated_with_a_warning(tmp_path):
    table = capacity_table(frame(points(weights_mb=None)), **serving(memory_budget_mb=1))
    assert table.loc[0, "status"] == "ok" and "memory is not checked" in table.loc[0, "note"]
    text, card = said(table, tmp_path)
    assert all("Memory is not checked for a." in each for each in (text, card.lines[0].detail))


def test_weights_over_the_budget_rule_a_model_out_whatever_its_cache():
    row = only_row(points(kv_cache_mb=None, kv_cache_allocated_mb=None), memory_budget_mb=9)
    assert (row["status"], row["limited_by"]) == ("skipped", "memory") and "alone need 10" in row["note"]


def test_the_keys_of_a_sweep_keep_their_columns():
    table = capacity_table(frame(points(varied="attention,dim", attention="gqa", dim=256)), **serving())
    assert table.loc[0, ["varied", "attention", "dim"]].tolist() == ["attention,dim", "gqa", 256]


def test_the_card_the_closing_lines_and_the_plot_answer_the_question(tmp_path):
    odd = "$x^{ <b>" + "é" * 90
    broken = unmeasured("broken", case="prefill", context=100)
    rows = frame([*points(odd, 1.5), *points("quick"), *points("slow", 9), broken])
    settings = serving(ttft_limit_ms=800)
    table = capacity_table(rows, **settings)
    text, card = said(table, tmp_path)
    users = f"{table.loc[1, 'users']:.1f} users"
    assert text.startswith(
        "100 tokens in, 21 out, within 800 ms to the first token, 100 ms a token and 4,000 MB"
    )
    assert f"an estimated {users}" in text and "with quick." in text
    assert "slow: even on an idle server" in text and "broken: error (it broke)" in text
    (line,) = card.lines
    assert "estimate" in card.title and line.name == "quick" and users in line.detail
    assert "Cannot serve it: slow (ttft). No estimate: broken (error)." in line.detail
    figure = capacity(rows, **settings)
    marks = [each.get_xydata()[0] for each in figure.axes[0].lines if len(each.get_xdata()) == 1]
    assert [mark.tolist() for mark in marks] == table.loc[
        :1, ["requests_per_s", "ttft_p95_ms"]
    ].values.tolist()
    style.save(figure, tmp_path / "capacity.png")


def test_a_lead_of_a_few_percent_is_too_close_to_call(tmp_path):
    rows = frame([*points("b", 1.03), *points("a"), *points("c", 1.5)])
    text, card = said(capacity_table(rows, **serving()), tmp_path)
    assert "with a. Too close to call against b." in text and "against b." in card.lines[0].detail


@pytest.mark.parametrize(
    ("cells", "is_close"),
    [
        ({}, False),
        ({"spread": 1.3}, True),
        ({"ci_low_ms": None, "ci_high_ms": None}, True),
        ({"make": paced_row}, False),
        ({"make": paced_row, "error": None}, True),
    ],
)
def test_a_lead_is_only_as_sure_as_the_times_behind_it(cells, is_close, tmp_path):
    rows = frame([*points("a", **cells), *points("b", 1.3, **cells)])
    text, card = said(capacity_table(rows, **serving(latency_limit_ms=1000)), tmp_path)
    assert ["against b." in each for each in (text, card.lines[0].detail)] == [is_close] * 2


def test_each_place_has_its_own_answer(tmp_path):
    rows = frame([*points(), *points(slowness=0.1, device="cuda:0", hardware="Some GPU")])
    text, card = said(capacity_table(rows, **serving()), tmp_path)
    assert text.count("an estimated") == len(card.lines) == 2 and "on cuda:0: Some GPU" in text
    assert len(capacity(rows, **serving()).axes) == 6


def test_nothing_to_estimate_is_said_everywhere(tmp_path):
    rows = frame([unmeasured(status="skipped", note="no such engine", case="prefill")])
    text, card = said(capacity_table(rows, **serving()), tmp_path)
    assert (
        "MB: no estimate." in text and "no such engine" in text and "no such engine" in card.lines[0].detail
    )
    assert card.lines[0].name == "No estimate"
    text, other = said(capacity_table(frame(points()), **serving(ttft_limit_ms=1)), tmp_path)
    assert "none can serve it" in text and other.lines[0].name == "None"
    assert "no such engine" in capacity(rows, **serving()).axes[0].texts[0].get_text()
    assert tuple(capacity_table(frame(), **serving()).columns) == COLUMNS and not list(answers({}))


def test_serving_says_what_it_leaves_out():
    table = serving_table(frame([model_row(settings="")]), **serving())
    assert "prefill" in table.loc[0, "leaves_out"] and "capacity.csv" in table.loc[0, "leaves_out"]


def test_the_closing_lines_import_nothing_heavy():
    code = "import sys, steadybench.models.capacity.closing; print({'jax', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
