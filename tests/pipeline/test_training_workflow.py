"""The suite `train`, from the config to its table."""

import argparse

import pytest
import yaml

from steadybench.cli import bench
from steadybench.measure.devices import Device
from steadybench.models.training.suite import SUITE
from steadybench.pipeline.config import parse_config, template
from steadybench.pipeline.registry import enabled_suites
from steadybench.plugin import PlanContext

BASE = {"dim": 16, "n_heads": 2, "num_blocks": 1, "vocab_size": 32, "max_context": 8}
SWEEP = {"architectures": {"base": BASE, "vary": {"attention": ["gqa"]}}}


def planned(**config):
    context = PlanContext(parse_config(SWEEP | config), scratch=None)
    found = SUITE.subjects(context, Device())
    return [(each.columns["engine"], each.columns["dtype"], each.points[0].outcome) for each in found]


@pytest.mark.parametrize(
    ("config", "runs"),
    [
        ({}, False),
        (yaml.safe_load(template()), False),
        ({"suites": ["train"]}, True),
        ({"train": {"lengths": 8}}, True),
        ({"train": {"batch_sizes": "1, 2"}}, True),
    ],
)
def test_it_runs_only_when_asked(config, runs):
    assert ("train" in enabled_suites(parse_config(config))) == runs


@pytest.mark.parametrize("engines", [None, ["auto"], ["auto", "xla"]])
def test_unless_an_engine_is_named_xla_trains(engines):
    caches = {"xla": {"cache_type": ["int8", "float16"]}}
    assert planned(engines=engines, engine_settings=caches) == [("xla", "float32", None)]


def test_what_cannot_train_says_what_can():
    assert planned(engines=["native"]) == [
        ("native", "float32", ("skipped", "the engine native cannot train. Use xla or transformers"))
    ]
    assert planned(dtypes=["bfloat16", "int4"]) == [
        ("xla", "bfloat16", None),
        ("xla", "int4", ("skipped", "training has no int4. Use float32 or bfloat16")),
    ]


def test_bench_gives_its_sizes_to_training_only_if_that_is_named(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(BASE))
    bench.add_arguments(parser := argparse.ArgumentParser())
    options = [str(tmp_path), "--random-weights", "--batch-sizes", "2", "--lengths", "4,8"]
    assert "train" not in bench.settings_of(parser.parse_args(options))
    config = parse_config(bench.settings_of(parser.parse_args([*options, "--suites", "train"])))
    assert (config["suites"], config["train"]) == (["train"], {"batch_sizes": [2], "lengths": [4, 8]})


def test_a_step_is_checked_timed_and_tabled(project):
    project.config |= SWEEP | {"train": {"batch_sizes": 3, "lengths": [9, 8]}, "rounds": 1, "pacer": "none"}
    project.measure("train")
    step, too_long = project.rows("train")
    assert (step["status"], step["checked"], step["attention"], step["tokens"]) == ("ok", "True", "gqa", "24")
    assert float(step["tokens_per_s"]) == pytest.approx(24e3 / float(step["median_ms"]))
    assert float(step["state_mb"]) == pytest.approx(16 * float(step["params_m"]))
    assert float(step["peak_memory_mb"]) > float(step["state_mb"]) and float(step["gradient_error"]) < 0.02
    assert too_long["status"] == "skipped" and "max_context of 8" in too_long["note"]
