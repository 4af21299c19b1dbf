"""Tests for a real GPU. All device work is done in workers, so this process never holds the card."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from steadybench import read_table
from steadybench.measure.devices import Device
from steadybench.measure.nvml import list_gpus
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.runner.supervisor import supervise

TINY_LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 128,
}


@pytest.fixture(scope="session", autouse=True)
def device(request):
    named = os.environ.get("STEADYBENCH_TEST_DEVICE")
    if not (named or list_gpus()):
        pytest.skip("needs an NVIDIA GPU, and NVML finds none")
    if "gpu" not in request.config.option.markexpr:
        pytest.skip("needs the GPU to itself: run `scripts/test -m gpu`")
    return Device.named(named or "cuda:0")


@pytest.fixture(scope="session")
def on_gpu(device):
    return device.kind == "cuda"


@pytest.fixture(scope="session")
def measure(device, tmp_path_factory):
    """One round of a suite, as the workflow would take it. Returns the rows, without their empty cells."""

    def rows(suite, **settings):
        results = tmp_path_factory.mktemp(suite)
        declared = {"name": device.name, "threads": 1} if device.kind == "cpu" else device.name
        config = {"suites": [suite], "devices": [declared], "rounds": 1, "calibrate": False, **settings}
        plan = Planner(parse_config(config), results).plan(suite)
        for job in sorted(plan.jobs, key=lambda job: job.subject.timed):
            supervise(job, results)
        merge(plan.manifest, results)
        return [row.dropna().to_dict() for _, row in read_table(results / f"{suite}.csv").iterrows()]

    return rows


@pytest.fixture
def command(device):
    def run(*arguments):
        words = [sys.executable, "-m", "steadybench", *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def cases_file(tmp_path_factory):
    """Writes a user's file with those of the known loads, in that framework."""

    def write(framework, *names):
        path = tmp_path_factory.mktemp("cases") / f"with_{framework}.py"
        source = Path(__file__).with_name("known_loads.py").read_text()
        path.write_text(f"{source}\n\nCASES = cases({framework!r}, {names!r})\n")
        return str(path)

    return write


@pytest.fixture
def tiny_model(tmp_path):
    """Settings for a Llama with random weights."""
    (folder := tmp_path / "tiny").mkdir()
    (folder / "config.json").write_text(json.dumps(TINY_LLAMA))
    return {"checkpoints": [str(folder)], "random_weights": True, "engines": ["xla", "transformers"]}
