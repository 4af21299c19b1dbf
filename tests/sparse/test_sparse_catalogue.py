"""Every case, through the real harness and in this process."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from steadybench.errors import SkipCase, WrongOutput
from steadybench.files.settings import parse_section
from steadybench.measure.devices import Device, available_cores
from steadybench.measure.harness import run_case
from steadybench.sparse import checks, pairs, tuned
from steadybench.sparse.builder import build
from steadybench.sparse.catalogue import CATALOGUE
from steadybench.sparse.dataflows import PORTABLE_DATAFLOWS
from steadybench.sparse.ops import rows
from steadybench.sparse.settings import SECTION
from steadybench.sparse.suite import section_subjects
from steadybench.sparse.tuned.library import load


@pytest.fixture(autouse=True)
def restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def cases(threads=1, **given):
    """Each point of the config, with a function that sets its case up."""
    device = Device(threads=threads)
    section = parse_section({"sizes": 300, "channels": 6, "layouts": "block3", **given}, SECTION)
    for subject in section_subjects(section, device):
        make_case = build(subject, device)
        yield from ((point, make_case) for point in subject.points)


def run(tamper=None, **given):
    """Results by case and mode. A skip while setting up is given as its reason."""
    results = {}
    for point, make_case in cases(**given):
        try:
            case = make_case(point)
        except SkipCase as skip:
            results[point.case, point.mode] = str(skip)
            continue
        case = replace(case, sampling=replace(case.sampling, calls_per_sample=1))
        if tamper:
            case = replace(case, run=tamper(case.run), backward=tamper(case.backward))
        results[point.case, point.mode] = run_case(case, point.params, mode=point.mode, warmup=0, repeats=1)
    return results


def not_ok(results):
    return {key: getattr(r, "notes", r) for key, r in results.items() if getattr(r, "status", None) != "ok"}


def test_the_catalogue_has_torch_lattices_54_cases_and_ours():
    sizes = Counter(entry.group for entry in CATALOGUE.values())
    assert sizes == {
        "tensor": 17,
        "hash": 4,
        "dense": 4,
        "kmap": 7,
        "conv": 11,
        "nn": 8,
        "train": 3,
        "tuned": 8,
        "unet": 1,
    }


@pytest.mark.parametrize("given", [{}, {"dtype": "fp16", "channels": 9, "batches": 3, "seed": 5}])
def test_every_case_passes_its_check_and_reports_its_work(given):
    results = run(**given)
    assert not_ok(results) == {} and {name for name, _ in results} == set(CATALOGUE)
    for (name, _), result in results.items():
        entry = CATALOGUE[name]
        assert result.checked and list(result.units) == [f"{unit}_per_s" for unit in entry.units]
        assert min(result.units.values()) > 0
        if "edges" in entry.units:
            assert result.workload["avg_neighbors"] == result.workload["edges"] / result.workload["n_out"]
    assert results["kernel_sphash_k27", "hot_op"].workload["n_out"] == 300
    step = results["conv3_implicit_sorted_forward_backward", "backward"].workload
    assert step["elements"] == step["n_out"] * step["channels_out"]
    assert step["flops"] == 3 * results["conv3_default", "hot_op"].workload["flops"]
    assert results["subm3_default", "hot_op"].details["dataflow"] == "tuned"


def test_shuffled_rows_pass_too():
    assert list(not_ok(run(shuffle=True, modes=["cold_op", "backward"]))) == [
        ("subm3_default_shuffled", "cold_op")
    ]


@pytest.mark.parametrize("given", [{"layouts": "line"}, {"sizes": 1, "channels": 1}])
def test_a_flat_layout_skips_exactly_the_cases_that_would_time_nothing(given):
    skipped = not_ok(run(modes=["hot_op", "backward"], **given))
    assert all("has no voxels" in reason for reason in skipped.values())
    assert {name for name, _ in skipped} == {
        name
        for name, entry in CATALOGUE.items()
        if name.startswith(("conv2", "conv3")) or entry.reuses == "upsampling"
    }


def test_map_cases_build_the_submanifold_map():
    for result in run(case_filter="build_kmap", modes="hot_op", sizes=8192, layouts="line").values():
        assert (result.workload["edges"], result.workload["n_out"]) == (24574, 8192)


def spoil(output):
    """Change one value of the output."""
    if isinstance(output, tuple):
        return (*output[:-1], spoil(output[-1]))
    if hasattr(output, "plan"):
        found = output.plan.read_back()
        moved = replace(found, in_rows=found.in_rows.roll(1))
        return replace(output, plan=PORTABLE_DATAFLOWS["gather_scatter"](moved))
    if hasattr(output, "feats"):
        return output.with_feats(spoil(output.feats))
    values = output.detach().clone(memory_format=torch.contiguous_format)
    values.view(-1)[-1] += values.abs().max() * 0.02 if values.is_floating_point() else -1
    return values


def test_every_check_catches_one_wrong_value():
    results = run(lambda call: lambda prepared: spoil(call(prepared)), modes=["cold_op", "backward"])
    assert {key for key, result in results.items() if result.status != "wrong" or result.samples_ms} == set()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_never_passes(bad):
    with pytest.raises(WrongOutput, match="1 of 2 rows"):
        checks.require_values(np.array([[1.0], [bad]]), np.ones((2, 1)), 1e-2)


def test_a_repeated_or_misplaced_voxel_never_passes():
    expected = np.array([[0, 0, 0, 0], [0, 1, 0, 0]])
    with pytest.raises(WrongOutput, match="lacks 1"):
        checks.matching_rows(expected[[0, 0]], expected, ordered=False)
    with pytest.raises(WrongOutput, match="not in the order"):
        checks.matching_rows(expected[::-1], expected, ordered=True)


def test_hot_reuses_every_map_and_cold_builds_it(monkeypatch):
    searches = []
    for module, names in ((pairs, "match generate"), (tuned, "match generate"), (rows, "distinct find_rows")):
        for name in names.split():
            search = getattr(module, name)
            monkeypatch.setattr(module, name, lambda *a, search=search: searches.append(1) or search(*a))
    for point, make_case in cases(modes="hot_op"):
        if CATALOGUE[point.case].reuses:
            case = make_case(point)
            fixture = case.setup(point.params)
            case.run(prepared := case.prepare(fixture))
            searches.clear()
            case.run(prepared)
            assert not searches, point.case
            case.run(case.prepare(fixture))
            assert len(searches) == (7 if point.case == "unet" else 1), point.case


def test_no_two_dataflows_run_the_same_torch_ops():
    traces = {}
    for point, make_case in cases(case_filter="conv3_", modes="hot_op"):
        case = make_case(point)
        case.run(prepared := case.prepare(case.setup(point.params)))

        class Recorder(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None, name=point.case):
                traces.setdefault(name, set()).add(function.__name__)
                return function(*args, **(kwargs or {}))

        with Recorder():
            case.run(prepared)
    assert len({frozenset(trace) for trace in traces.values()}) == len(traces) == 6


def test_the_seed_reaches_the_inputs_and_nothing_else_does():
    def output(**given):
        *_, (point, make_case) = cases(groups="conv", modes="hot_op", **given)
        case = make_case(point)
        return case.run(case.prepare(case.setup(point.params))).feats

    assert torch.equal(output(), output(case_filter="normalized_conv_transpose3"))
    assert not torch.equal(output(), output(seed=1))


def test_without_a_compiler_the_row_says_so_and_no_path_is_timed_twice(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    load.cache_clear()
    try:
        with pytest.warns(RuntimeWarning):
            results = run(groups="tuned", modes="hot_op")
    finally:
        load.cache_clear()
    timed = results["subm3_default", "hot_op"]
    assert timed.details["dataflow"] == "gather_scatter" and "no working C++ compiler" in timed.notes
    assert "which is the case conv3_gather_scatter" in results["conv3_default", "hot_op"]


def test_a_worker_reads_a_bin_as_stated_and_notes_its_degrees(tmp_path, capsys):
    np.array([[11.5, 48.1, 0], [11.501, 48.101, 20]]).tofile(tmp_path / "a.bin")
    given = {"clouds": str(tmp_path / "a.bin"), "bin_format": "3xfloat64", "sizes": None, "layouts": None}
    (result,) = run(**given, case_filter="sphashquery", modes="hot_op").values()
    assert (
        result.workload["n_in"] == 2
        and "longitude" in result.notes
        and "longitude" in capsys.readouterr().err
    )


def test_a_cloud_is_an_input_and_its_bad_points_are_noted(tmp_path):
    points = np.random.default_rng(0).normal(size=(400, 3))
    points[:3, 1] = np.nan
    np.save(tmp_path / "my $cloud.npy", points)
    cloud = {"path": str(tmp_path / "my $cloud.npy"), "voxel_size": 0.5}
    results = run(clouds=cloud, sizes=None, layouts=None, groups="tuned")
    assert not_ok(results) == {}
    result = results["subm3_default", "hot_op"]
    assert result.params["layout"] == "my $cloud.npy@0.5" and "left out 3 of 400" in result.notes
    assert result.workload["n_in"] == result.params["N"] == len(np.unique(np.floor(points[3:] / 0.5), axis=0))


def test_spconv_is_right_on_one_thread_and_skips_what_it_lacks():
    pytest.importorskip("spconv")
    results = run(backends="spconv")
    skipped = not_ok(results)
    assert all(isinstance(results[key], str) for key in skipped), skipped
    assert {
        ("conv1x1_matmul", "hot_op"),
        ("conv3_gather_scatter", "cold_op"),
        ("build_kmap_gather_scatter_subm_k3", "cold_op"),
        ("subm3_default", "hot_op"),
        ("subm3_default_gradients", "backward"),
        ("generative_add_shifted", "cold_op"),
    } <= results.keys() - skipped.keys()
    assert "no fetch_on_demand dataflow" in skipped["conv3_fetch_on_demand_no_fusion", "cold_op"]
    assert "only a cold time" in skipped["conv3_gather_scatter", "hot_op"]
    assert "which is the case conv3_gather_scatter" in skipped["conv3_default", "cold_op"]


@pytest.mark.skipif(available_cores() < 2, reason="spconv's race needs two cores")
def test_spconvs_race_on_two_threads_is_wrong_and_gets_no_time():
    pytest.importorskip("spconv")
    given = {
        "case_filter": "subm3_default",
        "modes": "hot_op",
        "sizes": 20000,
        "channels": 32,
        "layouts": "grid",
    }
    result = run(backends="spconv", threads=2, **given)["subm3_default", "hot_op"]
    assert result.status == "wrong" and result.samples_ms == [] and "threads: 1" in result.notes
