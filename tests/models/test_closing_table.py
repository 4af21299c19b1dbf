"""The table with which a run ends, from made-up rows."""

import subprocess
import sys

import pytest

from steadybench.files.terminal import width
from steadybench.models.closing import closing_lines
from steadybench.models.standings import Entry, lead

CONTEXTS = (64, 256, 1024, 4096)
DEMO = {"mha": 1.0, "gqa": 0.5, "mla": 0.8, "moe": 1.25}


def row(name, relative, context=4096, batch_size=1, spread=1.02, **cells):
    """The pacer takes 4 ms at a context of 4096. `median_ms` is off, as when the machine drifted."""
    spread = 1 if name == "mha" else spread
    found = {
        **{"checkpoint": name, "engine": "native", "dtype": "float32", "device": "cpu", "hardware": "A CPU"},
        **{"status": "ok", "context": context, "batch_size": batch_size, "weights": "trained", "flags": ""},
        **{"median_ms": 7 / relative, "steady_ms": relative * context / 1024, "kv_cache_mb": context / 128},
        **{"relative": relative, "relative_to": "mha"},
        **({"relative_low": relative / spread, "relative_high": relative * spread} if spread else {}),
    }
    return {name: str(value) for name, value in (found | cells).items()}


def alone(name, ms, low="", high=""):
    paced = dict.fromkeys(("relative", "relative_low", "relative_high", "relative_to", "steady_ms"), "")
    return row(name, 1, median_ms=ms, ci_low_ms=low, ci_high_ms=high) | paced


def demo(names=DEMO, **cells):
    def rows(shapes):
        return [row(name, ratio, *shape, **cells) for name, ratio in names.items() for shape in shapes]

    return {
        "prefill": rows([(64,), (512,)]),
        "decode": rows([(context,) for context in CONTEXTS]),
        "batch": rows([(256, 1), (256, 16)]),
    }


def said(tables, bench=False):
    lines = list(closing_lines(tables, bench))
    assert all(width(line) <= 100 and line.isprintable() for line in lines), lines
    return lines


def prose(*rows):
    return " ".join(said({"decode": rows}))


def test_the_table_ranks_by_steady_time_and_says_who_wins():
    lines = said(demo(weights="random"))
    print(*lines, sep="\n")
    assert [line.split()[0] for line in lines[3:7]] == ["gqa", "mla", "mha", "moe"]
    assert " ".join(lines[3].split()) == "gqa 32,000 500 2.00x (1.96-2.04) 32.0 2,048,000 128,000 (16)"
    assert lines[5].split()[3:5] == ["1.00x", "32.0"]
    assert (
        "gqa is fastest for decoding with 4,096 tokens of context: 1.60x (1.55-1.65) as fast as mla, "
        "and 2.50x as fast as moe. The weights are random"
    ) in " ".join(lines)


def test_a_lead_within_the_intervals_is_too_close_to_call():
    assert "Too close to call between a and b " in prose(row("mha", 1), row("a", 0.5), row("b", 0.51))
    assert "a is fastest" in prose(row("mha", 1), row("a", 0.5), row("b", 0.52))
    unsure = row("c", 0.7, spread=1.5)
    assert "between a and c " in prose(row("mha", 1), row("a", 0.5), row("b", 0.6), unsure)


def test_against_the_pacer_the_lead_has_the_ratios_own_interval():
    fast = row("a", 0.5, relative_low=0.4, relative_high=0.55)
    assert lead(Entry("decode", fast), Entry("decode", row("mha", 1))).interval == pytest.approx(
        (1 / 0.55, 2.5)
    )


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        (alone("b", 1.09, 1.08, 1.1), "Too close"),
        (alone("b", 1.5, 1.0, 2.0), "Too close"),
        (alone("b", 1.5, 1.4, 1.6), "a is fastest"),
        (alone("b", 1.5), "Too close"),
        (alone("b", 2.5), "a looks fastest"),
    ],
)
def test_without_a_pacer_a_lead_needs_a_tenth_and_separate_intervals(second, verdict):
    assert verdict in prose(alone("a", 1, 0.99, 1.01), second)


def test_one_pair_confirms_nothing():
    assert "a looks fastest" in prose(row("mha", 1), row("a", 0.5, spread=None))


def test_many_odd_names_fit_and_the_pacer_and_the_slowest_stay():
    names = {f"\x1b[2J\n{'模型' * 30}{number}": 0.1 + number / 100 for number in range(300)} | {"mha": 1}
    tables = demo(names)
    for suite, rows in demo(names, engine="transformers", dtype="bfloat16", relative_to="x" * 200).items():
        tables[suite] += [each for each in rows if each["checkpoint"] != "mha"][:40]
    lines = said(tables)
    assert len(lines) <= 20
    assert any(line.startswith("mha ") for line in lines) and "299 " in lines[10]
    assert "engine" in lines[2] and "Not shown: " in lines[11]
    said(tables, bench=True)


def test_only_what_all_were_timed_at_is_compared():
    short = [row("short", 0.5, 64), row("short", 0.5, status="skipped", note="holds only 64 tokens")]
    rows = [row("mha", 1, 64), row("mha", 1), *short]
    assert "short is fastest for decoding with 64 tokens" in prose(*rows)
    full = said({"decode": rows}, bench=True)
    assert any(line.split()[:3] == ["short", "-", "skipped"] for line in full)
    assert "Skipped for short: holds only 64 tokens" in full


def test_devices_are_kept_apart_and_failures_have_no_table():
    lines = said({"decode": [row("a", 1), row("b", 0.1, device="cuda:0", hardware="A GPU")]})
    assert [line for line in lines if "A " in line] == [
        "cpu: A CPU; native, float32",
        "cuda:0: A GPU; native, float32",
    ]
    assert "fastest" not in " ".join(lines)
    assert said({"decode": [row("a", 1, status="error")]}) == []


def test_doubts_are_counted():
    text = prose(
        row("mha", 1), row("a", 0.5, flags="imprecise contended"), alone("b", 9) | {"flags": "unpaced"}
    )
    assert "Flagged: 1 of 3 points (1 imprecise, 1 contended)" in text
    assert "--config remeasure=flagged" in text and "Timed alone, not in turns: 1 point." in text


@pytest.mark.parametrize("suite", ["prefill", "decode", "batch"])
def test_any_suite_can_stand_alone_and_bench_shows_every_point(suite):
    tables = {suite: demo()[suite]}
    assert "gqa is fastest" in " ".join(said(tables))
    lines = said(tables, bench=True)
    print(*lines, sep="\n")
    assert sum("x (" in line for line in lines[: lines.index("")]) == len(tables[suite]) * 3 // 4


def test_it_imports_no_heavy_library():
    code = "import sys, steadybench.models.closing; print({'jax', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
