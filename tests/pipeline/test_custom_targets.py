"""The config's `tables` and `plots`."""

import re
from pathlib import Path

import pytest

from steadybench import BenchmarkError
from steadybench.cli.main import main
from steadybench.pipeline import custom
from steadybench.pipeline.config import parse_config


def test_loose_spellings_give_the_clean_entry():
    loose = {
        "table": "results/decode.csv",
        "Color": "checkpoint",
        "filter": {"context": 64},
        "formats": "PDF, svg",
    }
    clean = {"colour": ["checkpoint"], "filter": "context=64", "formats": ["pdf", "svg"]}
    parsed = parse_config({"plots": {"decode": loose}})
    assert parsed == parse_config({"plots": {"decode": clean}}) == parse_config({"plots": parsed["plots"]})


@pytest.mark.parametrize(
    ("plots", "message"),
    [
        ({"../decode": {"table": "decode"}}, "becomes a file's"),
        ({"a": {"table": "decode"}, "A": {"table": "batch"}}, "only in case"),
        ({"table": "decode"}, "must give each one a name"),
        ([{"table": "decode"}], "must give each one a name"),
        ({"a": {"x": "context"}}, "`table: decode`"),
        ({"a": {"table": "decod"}}, "the nearest is `decode`"),
        ({"decode": {"pannel": "engine"}}, "Did you mean `plots.decode.panel`?"),
        ({"decode": {"filter": "context >"}}, "`plots.decode.filter`: cannot read"),
        ({"decode": {"formats": "tex"}}, "not one of pdf, svg, png"),
        ({"decode": {"x": "contxt"}}, "Did you mean `context`?"),
        ({"summary": {"filter": "chekpoint=a"}}, "Did you mean `checkpoint`?"),
        ({"a": {"table": "gone.csv"}}, "no file 'gone.csv'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_measured(project, plots, message):
    with pytest.raises(BenchmarkError, match=re.escape(message)):
        config = parse_config({"plots": plots})
        custom.entry_of(config, Path(f"results/plots/{next(iter(plots))}.pdf"))


def test_columns_that_only_a_job_reports_are_not_taken_for_slips(project):
    columns = [
        "weights_mb",
        "check",
        "type",
        "xla_flops",
        "max_context",
        "n_heads",
        "peak_host_mb",
        "p99_ms",
        "tokens",
    ]
    config = parse_config({"tables": {"decode": {"value": columns}}})
    assert custom.entry_of(config, Path("results/tables/decode.md"))["value"] == columns
    config = parse_config({"plots": {"breakdown": {"y": "attention_ms", "colour": "attention"}}})
    assert custom.entry_of(config, Path("results/plots/breakdown.pdf"))["colour"] == ["attention"]


def test_they_are_targets_that_follow_their_choices_and_data(project):
    def remade(*targets, code=0):
        def dates():
            return {path: path.stat().st_mtime_ns for path in project.results.glob("[pt]*/*.*")}

        before = dates()
        remade.output = project.run(*targets, code=code)
        return sorted(path.name for path, date in dates().items() if before.get(path) != date)

    project.cases("a", "b")
    Path("mine.csv").write_text("name,score\nx,1\n")
    project.config |= {
        "rounds": 1,
        "tables": {"cases": {"formats": "md"}, "mine": {"table": "mine.csv", "formats": "tex"}},
        "plots": {"cases": {"formats": "png"}, "other": {"table": "decode"}},
    }
    assert remade() == ["cases.md", "cases.png", "mine.tex"]
    assert "`plots.other` is left out" in remade.output
    assert "plots/cases" in (project.results / "report.html").read_text()
    assert project.started() == ["a", "b"]

    Path("mine.csv").write_text("name,score\nx,2\n")
    project.config["tables"]["cases"]["formats"] = "md, tex"
    assert remade() == ["cases.tex", "mine.tex"]

    Path("mine.csv").touch()
    project.config["tables"]["cases"]["filter"] = "nothing"
    assert remade("results/tables/cases.md", "results/tables/mine.tex", code=1) == ["cases.md"]
    for text in (remade.output, (project.results / "tables/cases.md").read_text()):
        assert "leaves no row" in text
    assert project.started() == []

    assert main(["report", "results", "--out", "shared"]) == 0
    assert Path("shared/plots/cases.png").exists()
