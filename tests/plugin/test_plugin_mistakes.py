"""Mistakes that a plug-in's author makes. None may stop the planning or merging of other rows."""

import re

import pytest

HEAD = """
import sys
from steadybench.plugin import *

def skipped(*_):
    return [Subject("odd", "odd", "", (Point("odd", outcome=("skipped", "")),))]

def leave(*_):
    sys.exit("needs a GPU")
"""
# What the workflow does around its measuring jobs, without Snakemake.
STEPS = """
from pathlib import Path
from steadybench.pipeline import config, merge, plan, registry

settings, results = config.load_config([Path("settings.json")]), Path("results")
planner = plan.Planner(settings, results)
plans = {suite: planner.plan(suite) for suite in registry.enabled_suites(settings)}
assert plans["prefill"].jobs and plans["sparse"].jobs
if "odd" in plans:
    merge.merge(plans["odd"].manifest, results)
if "odd_table" in registry.TABLES:
    from steadybench.pipeline.derive import derive
    derive(results / "odd_table.csv", list(plans), {})
"""
MISTAKES = {
    "a tuple without its comma": ("suites", "Suite('odd', skipped, plots=(Derived('odd', 'odd:leave')))"),
    "a function's name as a plot": ("suites", "Suite('odd', skipped, plots=('odd:leave',))"),
    "a value as a setting": ("suites", "Suite('odd', skipped, section={'size': 5})"),
    "joins raises": ("suites", "Suite('odd', skipped, joins=lambda config: config['odd']['files'])"),
    "a subject without points": (
        "suites",
        "Suite('odd', lambda *_: [Subject('odd', 'odd', 'odd:leave', ())])",
    ),
    "a function as a builder": ("engines", "Engine('odd', leave)"),
    "a function in a Derived": ("suites", "Suite('odd', skipped, tables=(Derived('odd_table', leave),))"),
    "a table exits": ("suites", "Suite('odd', skipped, tables=(Derived('odd_table', 'odd:leave'),))"),
    "an export exits": ("suites", "Suite('odd', skipped, export='odd:leave')"),
    "an engine's identity exits": ("engines", "Engine('odd', 'odd:leave', identity=leave)"),
    "an identity is no mapping": ("engines", "Engine('odd', 'odd:leave', identity=lambda device: 'v1')"),
    "a back end's identity exits": ("backends", "Backend('odd', 'odd:leave', 'odd', '', identity=leave)"),
    "a back end's package is absent": ("backends", "Backend('odd', 'odd:leave', 'absent.ops', 'install it')"),
    "inspect exits": ("formats", "Format('odd', leave, '')"),
}


@pytest.fixture
def steps(user):
    user.llama("tiny")
    sparse = {"groups": "hash", "backends": ["builtin"]}
    user.config |= {"suites": ["prefill", "sparse"], "engines": ["xla"], "sparse": sparse}
    return lambda: user.python("-c", STEPS)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_costs_no_other_rows(user, steps, mistake):
    group, offer = MISTAKES[mistake]
    user.package("odd", f"{HEAD}\nOFFER = {offer}", **{group: {"odd": "OFFER"}})
    if "joins" not in offer:
        (user.config | user.config["sparse"]).get(group, []).append("odd")
    steps()


def test_a_format_that_cannot_be_imported_costs_only_its_checkpoints(user, steps):
    user.package("odd", "import no_such_library", formats={"odd": "OFFER"})
    (user.folder / "other").mkdir()
    (user.folder / "other" / "model.odd").touch()
    user.config["checkpoints"] = ["runs", "other"]
    steps()


def test_a_plain_logarithmic_axis_keeps_readable_labels(tmp_path):
    from steadybench.report import style

    figure = style.Figure()
    figure.subplots().semilogx([1, 1000], [1, 2])
    style.save(figure, tmp_path / "plot.svg")
    assert not re.search(r"<text[^>]*>[^<]*mathdefault", (tmp_path / "plot.svg").read_text())
