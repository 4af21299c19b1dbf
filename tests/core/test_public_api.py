"""The Python names that released docs have named keep working. Add to these lists; never take away."""

import dataclasses
import inspect
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import steadybench

ROOT = Path(__file__).resolve().parents[2]
WINDOW = "kernel_size stride padding dilation"
CONVOLUTIONS = {
    **dict.fromkeys(("subm_conv", "generative_conv_transpose"), f"x weight bias {WINDOW} * dataflow"),
    **dict.fromkeys(("conv", "conv_transpose"), f"x weight bias {WINDOW} target_coords * dataflow"),
}
OPS = {
    **CONVOLUTIONS,
    **{f"normalized_{name}": parameters for name, parameters in CONVOLUTIONS.items()},
    **dict.fromkeys(("sum_pool", "avg_pool", "max_pool", "pool_transpose"), f"x {WINDOW} target_coords"),
    **dict.fromkeys(("global_sum_pool", "global_avg_pool", "global_max_pool"), "x"),
    **dict.fromkeys(("relu", "silu", "gelu", "merge_duplicates", "to_dense"), "x"),
    **dict.fromkeys(("add", "concatenate"), "a b"),
    **dict.fromkeys(("downsample", "upsample"), "coords stride"),
    "pointwise_conv": "x weight bias",
    "trilinear_upsample": "x stride target_coords * kernel_size padding dilation",
    "reindex": "x target_coords",
    "prune": "x mask",
    "crop": "x low high",
    "leaky_relu": "x slope",
    "batch_norm": "x weight bias * mean variance eps",
    "group_norm": "x groups weight bias * eps",
    "sphash": "coords offsets",
    "sphashquery": "queries references",
    "spcount": "indices bins",
    "voxelize": "points feats voxel_size origin * batch_indices reduction",
    "devoxelize": "x points voxel_size origin * batch_indices interpolation",
    "spvoxelize": "feats indices counts",
    "spdevoxelize": "feats indices weights",
    "calc_ti_weights": "points indices",
}
# Under `steadybench`. Parameters before `*` keep their places; those after it are keywords.
CALLABLES = {
    "benchmark_run": "path * **",
    "BenchmarkRunner": "runs_dir * seq_lens batch_sizes **",
    "BenchmarkRunner.run": "self run_names * out_csv",
    "BenchmarkCase": "name group params setup prepare run backward metrics units modes check details "
    "timer statistics sampling framework",
    "BenchmarkResult.to_json": "self",
    "SkipCase": "reason * transient",
    "function_case": "function arguments * inputs params reference tolerance work name group",
    "run_case": "case params * mode device warmup repeats",
    "run_cases": "cases * modes device warmup repeats include keep_going on_start on_result on_skip on_error",
    "load_checkpoint": "path * engine dtype device random_weights",
    "report_benchmark": "name succeeded wall_time metrics iters extras * trace output_dir",
    "measure.case.Sampling": "budget_s min_samples min_time_s max_samples warmup_s warmup repeats "
    "calls_per_sample",
    "report.tables.read_table": "path",
    "files.bundle.bundle": "",
    "pipeline.dag.Dag.close": "self",
    "hat.run_benchmark": "hat_path store_in_hat batch_size min_time_in_sec min_timing_iterations "
    "input_sets_minimum_size_MB device_id verbose native_profiling time_in_ms functions working_dir "
    "* gpu_id timeout_s **",
    "hat.Benchmark": "hat_path native_profiling working_dir",
    "hat.Benchmark.run": "self function_name warmup_iterations min_timing_iterations batch_size "
    "min_time_in_sec input_sets_minimum_size_MB device_id verbose time_in_ms dyn_func_shape_fn "
    "input_data_process_fn * gpu_id timeout_s **",
    "sparse.SparseTensor": "feats coords spatial_range stride",
    "sparse.SparseTensor.with_feats": "self feats",
    **{f"sparse.ops.{name}": parameters for name, parameters in OPS.items()},
}
ATTRIBUTES = {
    "BenchmarkResult": "case group mode device params status notes checked retry warmup repeats "
    "calls_per_sample samples_ms workload rated details readings skipped median_ms min_ms p90_ms p95_ms units",
    "BenchmarkError": "args",
    "WrongOutput": "args",
    "hat.Result": "function_name mean median_of_means mean_of_small_means robust_mean min_of_means status "
    "note __getitem__",
    "sparse.SparseTensor": "feats coords spatial_range stride",
    "records.store": "FORMAT",
}
MODULES = ("steadybench", "steadybench.plugin", "steadybench.hat", "steadybench.sparse")


def find(name):
    return pkgutil.resolve_name(f"steadybench.{name}")


@pytest.mark.parametrize("name", CALLABLES)
def test_a_released_call_still_binds(name):
    positional, _, keywords = (part.split() for part in CALLABLES[name].partition("*"))
    signature = inspect.signature(find(name))
    placed = [each.name for each in signature.parameters.values() if each.kind < each.KEYWORD_ONLY]
    assert placed[: len(positional)] == positional
    assert set(keywords) - {"**"} <= set(signature.parameters)
    signature.bind(*positional, **dict.fromkeys(keywords))  # nothing new is required; only `**` takes "**"


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_released_attributes_remain(name):
    found = find(name)
    fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
    assert set(ATTRIBUTES[name].split()) <= {*dir(found), *fields}


def test_a_loaded_checkpoint_keeps_its_members():
    model = steadybench.load_checkpoint(ROOT / "tests/fixtures/runs/v010_mla")
    assert list(inspect.signature(model.logits).parameters)[:2] == ["tokens", "cached"]
    assert model.description["type"] == "MLA"


def test_the_package_has_a_version_and_says_that_it_is_typed():
    assert re.match(r"\d+\.\d+\.\d+", steadybench.__version__)
    assert Path(steadybench.__file__).with_name("py.typed").is_file()


def test_mypy_knows_each_exported_name_and_no_other(tmp_path):
    pytest.importorskip("mypy")
    names = [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__]
    assert all(pkgutil.resolve_name(name) is not None for name in names)
    lines = [*(f"reveal_type({name})" for name in names), *(f"{module}.misspelt" for module in MODULES)]
    (tmp_path / "user.py").write_text("\n".join([f"import {', '.join(MODULES)}", *lines]))
    command = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", "user.py"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    revealed = re.findall(r'user.py:\d+: note: Revealed type is "(.*)"', output)
    assert len(revealed) == len(names), output
    assert [name for name, kind in zip(names, revealed, strict=True) if kind == "Any"] == []
    assert len(re.findall(r'user.py:\d+: error: .*"misspelt"', output)) == len(MODULES), output


@pytest.mark.parametrize("module", MODULES[:3])
def test_the_reference_mentions_each_exported_name(module):
    words = set(re.findall(r"\w+", (ROOT / "docs/reference/python.md").read_text()))
    assert sorted(set(import_module(module).__all__) - words) == []
