"""What jobs ask of a scheduler, against arithmetic that is done here by hand."""

import json
from pathlib import Path

import pytest

from steadybench.models.needs import device_memory_mb
from steadybench.models.needs.size import size_of
from steadybench.models.needs.work import value_bytes
from steadybench.models.readers import huggingface
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.placement import for_attempt, job_resources
from steadybench.pipeline.plan import Planner
from steadybench.plugin.kinds import SHARED_MB, Source

LLAMA = {"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336}
LLAMA |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA |= {"max_position_embeddings": 131072, "tie_word_embeddings": False}
QWEN = LLAMA | {"model_type": "qwen3", "vocab_size": 151936, "hidden_size": 5120, "intermediate_size": 25600}
QWEN |= {"num_hidden_layers": 64, "num_attention_heads": 64, "head_dim": 128}
# Millions of parameters, and of cached values for 256 sequences of 256 tokens.
SIZES = {"llama": (LLAMA, 8030, 4295), "qwen": (QWEN, 32762, 8590)}


def jobs_of(model, suite="batch", **config):
    Path("big").mkdir(exist_ok=True)
    Path("big/config.json").write_text(json.dumps(model))
    usual = {"checkpoints": "big", "random_weights": True, "calibrate": False, "rounds": 1, "pacer": "none"}
    usual |= {
        "engines": "xla",
        "dtypes": "bfloat16",
        "devices": {"threads": 16},
        "batch": {"sizes": [4, 256]},
    }
    planner = Planner(parse_config(usual | config), Path("results"), local=False)
    planner.plan(suite)
    return {job.subject.suite: job for job in planner.jobs.values()}


def asked_mb(model, suite="batch", **config):
    return jobs_of(model, suite, **config)[suite].resources["mem_mb"]


@pytest.mark.parametrize("name", SIZES)
@pytest.mark.parametrize(
    ("dtype", "weight", "value"), [("float32", 4, 4), ("bfloat16", 2, 2), ("int4", 0.56, 2)]
)
def test_on_a_cpu_a_job_asks_for_its_weights_and_cache_and_less_than_twice_that(name, dtype, weight, value):
    model, parameters, cached = SIZES[name]
    jobs = jobs_of(model, dtypes=dtype, engines="native")
    held = weight * parameters + value * cached
    assert held / 0.85 < jobs["batch"].resources["mem_mb"] < 2 * held
    checked = 2 * parameters * (weight if dtype == "int4" else 4)  # beside plain JAX
    assert checked / 0.85 < jobs["load"].resources["mem_mb"] < 2 * checked


@pytest.mark.parametrize("name", SIZES)
def test_on_a_gpu_the_cache_is_not_the_hosts_and_the_job_is_short(name):
    model, parameters, _ = SIZES[name]
    gpu, cpu = jobs_of(model, devices="cuda:0"), jobs_of(model)
    assert gpu["batch"].resources["mem_mb"] < 10_000
    assert gpu["batch"].resources["runtime"] < min(25, cpu["batch"].resources["runtime"])
    assert gpu["load"].resources["mem_mb"] == cpu["load"].resources["mem_mb"] > 4 * parameters
    through_host = asked_mb(model, devices="cuda:0", engines="transformers")
    assert 2 * parameters / 0.85 < through_host < 4 * parameters


@pytest.mark.parametrize("suite", ["matmul", "calibration"])
def test_a_suite_without_a_model_has_room_for_a_gpus_libraries(suite):
    on_cpu, on_gpu = (asked_mb(LLAMA, suite, devices=device) for device in ("cpu", "cuda:0"))
    assert on_gpu == on_cpu + 3000


def test_heads_windows_and_the_models_reach_decide_the_cache():
    long = {"batch": {"sizes": 64, "context": 4096}}
    grouped = asked_mb(LLAMA, **long)
    assert asked_mb(LLAMA | {"num_key_value_heads": 32}, **long) - grouped > 3 * 34_360
    windowed = asked_mb(LLAMA | {"model_type": "mistral", "sliding_window": 1024}, **long)
    assert grouped - windowed > 0.75 * 34_360
    assert asked_mb(LLAMA | {"max_position_embeddings": 512}, **long) < grouped - 34_360


def test_torchs_compiler_takes_room_in_a_timed_job_but_not_in_a_load():
    pytest.importorskip("torchao")
    plain, compiled = (jobs_of(LLAMA, engines=engine) for engine in ("transformers", "torch-compile"))
    assert compiled["load"].resources["mem_mb"] == plain["load"].resources["mem_mb"]
    assert compiled["batch"].resources["mem_mb"] > plain["batch"].resources["mem_mb"] + 900


def test_a_paced_job_holds_its_pacer_at_the_point_that_it_runs():
    alone, paced = (jobs_of(LLAMA, pacer=pacer)["batch"].resources for pacer in ("none", "auto"))
    assert paced["mem_mb"] == alone["mem_mb"] + asked_mb(LLAMA, batch={"sizes": 4}) - SHARED_MB
    assert paced["runtime"] > alone["runtime"]
    assert asked_mb(LLAMA, batch={"sizes": 4}, pacer="auto") == asked_mb(LLAMA, batch={"sizes": 4})


def test_a_job_asks_only_for_the_points_that_it_has():
    job = jobs_of(LLAMA)["batch"]
    fewer = type(job.subject)(**vars(job.subject) | {"points": job.subject.points[:1]})
    assert job_resources(fewer, job.device, 600) == jobs_of(LLAMA, batch={"sizes": 4})["batch"].resources


def test_training_and_head_to_head_hold_more_than_one_model():
    state = 16 * SIZES["llama"][1]
    assert state / 0.85 < asked_mb(LLAMA, "train", dtypes="float32") < 2 * state
    Path("other").mkdir()
    Path("other/config.json").write_text(json.dumps(LLAMA))
    both = asked_mb(LLAMA, "head_to_head", checkpoints=["big", "other"], baseline="big", dtypes="float32")
    assert 8 * SIZES["llama"][1] / 0.85 < both < 16 * SIZES["llama"][1]


def test_the_users_figures_stand_and_estimates_grow_for_one_more_attempt():
    jobs = jobs_of(LLAMA, devices={"resources": {"mem_mb": 7, "runtime": 3, "load": {"mem_mb": 9}}})
    assert [jobs[suite].resources["mem_mb"] for suite in ("batch", "load")] == [7, 9]
    assert jobs["batch"].resources["runtime"] == 3
    assert [for_attempt("mem_mb", 10_000, attempt) for attempt in (1, 2, 3)] == [10_000, 15_000, 2000]
    assert for_attempt("cpus_per_task", 4, 2) == 4


def test_an_accelerator_holds_the_weights_and_the_cache():
    model = huggingface.architecture(Path("config.json"), LLAMA)
    assert 16_060 + 8590 < device_memory_mb(model, "bfloat16", "decode", 256, 256) < 1.1 * (16_060 + 8590)
    assert device_memory_mb(model, "float32", "train", 1, 64) == pytest.approx(16 * 8030, rel=0.02)


@pytest.mark.parametrize(
    "odd",
    [{}, {"hidden_size": "wide"}, {"hidden_size": 10**400}, {"text_config": 3, "num_attention_heads": 0}],
)
def test_a_family_that_we_do_not_know_is_sized_by_its_usual_keys(odd):
    size = size_of(Source("huggingface", Path("config.json"), LLAMA | {"model_type": "new"} | odd, ()))
    assert size.parameters > 0 and size.blocks == 32
    if not odd:
        assert (size.parameters, size.cache_width) == (pytest.approx(8030e6, rel=0.001), 2048)


def test_a_types_name_gives_its_width():
    assert [value_bytes(name) for name in ("f32", "bfloat16", "q8_0", "auto")] == [4, 2, 34 / 32, None]
    assert 4.5 / 8 < value_bytes("q4_k_m") == value_bytes("int4_asym") < value_bytes("q6_k") < 1
