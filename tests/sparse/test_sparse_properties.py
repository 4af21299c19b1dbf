"""Convolution and pooling against dense torch ops, on random geometries."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from steadybench.sparse import SparseTensor, ops, reference, tuned
from steadybench.sparse.dataflows import PORTABLE_DATAFLOWS
from steadybench.sparse.geometry import INT32_MAX, INT32_MIN, Geometry
from steadybench.sparse.kernel_map import build_kernel_map, default_dataflow
from steadybench.sparse.layouts import layout_coords
from steadybench.sparse.tuned.library import load

DATAFLOWS = ["tuned", *PORTABLE_DATAFLOWS]
EXTENT = (2, 7, 6, 8)


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


geometries = st.builds(Geometry, triples(1, 3), triples(1, 3), triples(0, 2), triples(1, 2))
seeds = st.integers(0, 2**31)
densities = st.sampled_from([0, 0.02, 0.3, 1])


def random_voxels(extent, density):
    coords = (torch.rand(extent) < density).nonzero().int()
    return coords[torch.randperm(len(coords))]


def random_tensor(seed, density, channels):
    torch.manual_seed(seed)
    coords = random_voxels(EXTENT, density)
    return SparseTensor(torch.randn(len(coords), channels, requires_grad=True), coords, EXTENT)


def dense(x, fill=0.0):
    """(batches, C, X, Y, Z) in float64, made without the op under test."""
    cells = torch.full((*x.spatial_range, x.feats.shape[1]), fill, dtype=torch.float64)
    return cells.index_put(tuple(x.coords.long().t()), x.feats.double()).movedim(4, 1)


def rows_at(array, coords):
    return array.movedim(1, 4)[tuple(coords.long().t())]


def dense_conv(array, weight, geometry, transposed=False):
    kernel = weight.double().view(*geometry.kernel_size, *weight.shape[1:])
    options = {"stride": geometry.stride, "padding": geometry.padding, "dilation": geometry.dilation}
    if transposed:
        return functional.conv_transpose3d(array, kernel.permute(3, 4, 0, 1, 2), **options)
    return functional.conv3d(array, kernel.permute(4, 3, 0, 1, 2), **options)


def pair_counts(x, geometry, transposed=False):
    ones = x.with_feats(torch.ones(len(x.coords), 1))
    return dense_conv(dense(ones), torch.ones(geometry.taps, 1, 1), geometry, transposed)


def assert_same_with_gradients(actual, expected, leaves):
    assert_close(actual.double(), expected, atol=1e-4, rtol=1e-4)
    grad = torch.randn_like(actual)
    assert_close(
        torch.autograd.grad(actual, leaves, grad),
        torch.autograd.grad(expected, leaves, grad.double()),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("dataflow", DATAFLOWS)
@given(
    seed=seeds,
    density=densities,
    geometry=geometries,
    kind=st.sampled_from(["ordinary", "target", "transposed", "generative", "submanifold"]),
    channels=st.tuples(st.integers(1, 9), st.sampled_from([1, 3, 8, 17])),
    normalized=st.booleans(),
)
def test_convolution_equals_dense(dataflow, seed, density, geometry, kind, channels, normalized):
    if kind == "submanifold":
        geometry = Geometry.submanifold([k | 1 for k in geometry.kernel_size], geometry.dilation)
    if kind == "generative":  # the dense op would crop what padding moves below 0
        geometry = Geometry.of(geometry.kernel_size, geometry.stride, 0, geometry.dilation)
    transposed = kind in ("transposed", "generative")
    out_range = geometry.output_range(EXTENT, transposed)
    assume(min(out_range) > 0 and not geometry.is_pointwise)
    x = random_tensor(seed, density, channels[0])
    weight = (torch.rand(geometry.taps, *channels) + 0.5).requires_grad_()
    bias = torch.randn(channels[1], requires_grad=True)
    options = {**vars(geometry), "normalized": normalized, "dataflow": dataflow}
    if kind in ("target", "transposed"):
        coords = options["target_coords"] = random_voxels(out_range, 0.3)
    else:
        coords = (
            x.coords if kind == "submanifold" else pair_counts(x, geometry, transposed)[:, 0].nonzero().int()
        )
    op = {
        "transposed": ops.conv_transpose,
        "generative": ops.generative_conv_transpose,
        "submanifold": ops.subm_conv,
    }
    y = op.get(kind, ops.conv)(x, weight, bias, **options)

    expected = dense_conv(dense(x), weight, geometry, transposed)
    if normalized:
        ones = dense(x.with_feats(torch.ones_like(x.feats)))
        expected = expected / (dense_conv(ones, weight.square(), geometry, transposed) + 1e-8).sqrt()
    assert torch.equal(y.coords, coords) and y.spatial_range == out_range
    assert_same_with_gradients(y.feats, rows_at(expected, coords) + bias, (x.feats, weight, bias))


@given(
    seed=seeds, density=densities, geometry=geometries, op=st.sampled_from(["sum", "avg", "max", "transpose"])
)
def test_pooling_equals_dense(seed, density, geometry, op):
    transposed = op == "transpose"
    out_range = geometry.output_range(EXTENT, transposed)
    assume(min(out_range) > 0)
    x = random_tensor(seed, density, 3)
    counts = pair_counts(x, geometry, transposed)
    if transposed:
        coords = random_voxels(out_range, 0.3)
        y = ops.pool_transpose(x, **vars(geometry), target_coords=coords)
    else:
        coords = counts[:, 0].nonzero().int()
        y = getattr(ops, f"{op}_pool")(x, **vars(geometry))
    if op == "max":
        margins = [p for p in reversed(geometry.padding) for _ in range(2)]
        padded = functional.pad(dense(x, -torch.inf), margins, value=-torch.inf)
        expected = functional.max_pool3d(padded, geometry.kernel_size, geometry.stride, 0, geometry.dilation)
    else:
        expected = dense_conv(dense(x), torch.eye(3).repeat(geometry.taps, 1, 1), geometry, transposed)
        expected = expected if op == "sum" else expected / counts.clamp(min=1)
    assert torch.equal(y.coords, coords)
    assert_same_with_gradients(y.feats, rows_at(expected, coords), (x.feats,))


@pytest.mark.parametrize("stride", [2, 3])
def test_trilinear_upsampling_of_a_full_grid_is_dense_interpolation(stride):
    x = random_tensor(0, 1, 2)
    size = [stride * (extent - 1) + 1 for extent in EXTENT[1:]]
    expected = functional.interpolate(dense(x), size, mode="trilinear", align_corners=True)
    coords = random_voxels((2, *size), 0.2)
    y = ops.trilinear_upsample(x, stride, target_coords=coords)
    assert_same_with_gradients(y.feats, rows_at(expected, coords), (x.feats,))


def test_a_largest_value_of_zero_gets_the_whole_gradient():
    feats = torch.tensor([[0.0], [-1.0]], requires_grad=True)
    y = ops.max_pool(SparseTensor(feats, torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0]])))
    y.feats.sum().backward()
    assert feats.grad.tolist() == [[1.0], [0.0]]


edge_values = st.sampled_from([INT32_MIN, INT32_MIN + 1, -1, 0, 1, 2, INT32_MAX - 1, INT32_MAX])


@pytest.mark.parametrize("dataflow", ["tuned", "gather_scatter"])
@given(
    corners=st.lists(st.tuples(*[edge_values] * 4), min_size=1, max_size=8),
    geometry=st.sampled_from([Geometry.submanifold(3), Geometry.of(2, 2), Geometry.of(3, 2, 1)]),
    transposed=st.booleans(),
)
def test_any_int32_voxels_meet_their_neighbours_and_no_others(dataflow, corners, geometry, transposed):
    steps = np.array([(0, 0, 0, 0), (0, 1, 0, 0), (0, 0, -1, 0), (0, 0, 0, 1), (0, -1, 1, -1)])
    cells = np.unique((np.array(corners)[:, None] + steps).clip(INT32_MIN, INT32_MAX).reshape(-1, 4), axis=0)
    x = SparseTensor(torch.zeros(len(cells), 1), torch.tensor(cells))
    onto_self = transposed or geometry.stride == (1, 1, 1)
    found = build_kernel_map(
        x, geometry, transposed=transposed, target=x.coords if onto_self else None, dataflow=dataflow
    )
    expected = reference.kernel_map(
        cells, geometry, transposed=transposed, target=cells if onto_self else None
    )
    np.testing.assert_array_equal(found.out_coords, expected.out_coords)
    pairs = found.plan.read_back()
    triples = [
        [tap, o, i]
        for tap, ins, outs in pairs.by_tap()
        for i, o in zip(ins.tolist(), outs.tolist(), strict=True)
    ]
    assert sorted(triples) == expected.triples().tolist()


@pytest.mark.parametrize("dataflow", ["tuned", "gather_scatter"])
def test_a_bounding_box_past_int64_still_finds_neighbours(dataflow):
    far = torch.tensor(layout_coords("isolated", 262144)[::64])
    coords = torch.cat([far, far + torch.tensor([0, 1, 0, 1], dtype=torch.int32)])
    y = ops.subm_conv(
        SparseTensor(torch.ones(len(coords), 1), coords), torch.ones(27, 1, 1), dataflow=dataflow
    )
    assert y.feats.unique().tolist() == [2]


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("dataflow", "count", "c_in", "c_out"),
    [
        ("tuned", 1, 64, 64),
        ("tuned", 2, 7, 33),
        ("tuned", 5, 40, 24),
        *((name, 1, 3, 2) for name in PORTABLE_DATAFLOWS),
    ],
)
@pytest.mark.parametrize("op", [ops.subm_conv, ops.conv])
def test_many_tiles_on_any_thread_count(threads, monkeypatch, dataflow, count, c_in, c_out, op):
    monkeypatch.setattr("steadybench.sparse.pairs.CPU_PIECE_ROWS", 500)
    threads(count)
    torch.manual_seed(0)
    coords = layout_coords("block3", 1300)[np.random.default_rng(0).random(1300) < 0.9]
    feats, weight = (
        torch.randn(len(coords), c_in, requires_grad=True),
        torch.randn(27, c_in, c_out, requires_grad=True),
    )
    y = op(SparseTensor(feats, torch.tensor(coords)), weight, padding=1, dataflow=dataflow)
    grad = torch.randn_like(y.feats)
    found = reference.kernel_map(coords, Geometry.of(3, 1, 1), target=coords if op is ops.subm_conv else None)
    arrays = (found, feats.detach().numpy(), weight.detach().numpy())
    actual = (y.feats.detach(), *torch.autograd.grad(y.feats, (feats, weight), grad))
    for ours, expected in zip(
        actual, (reference.convolve(*arrays), *reference.gradients(*arrays, grad.numpy())), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("dataflow", ["tuned", "gather_scatter"])
def test_repeated_voxels_and_outputs_outside_int32_are_refused(dataflow):
    twice, edge = torch.tensor([[0, 1, 1, 1]] * 2), torch.tensor([[0, INT32_MAX, 0, 0], [0, 0, 0, 0]])
    weight = torch.ones(27, 1, 1)
    for op in (ops.subm_conv, ops.conv):
        with pytest.raises(ValueError, match="listed twice"):
            op(SparseTensor(torch.ones(2, 1), twice), weight, dataflow=dataflow)
    with pytest.raises(ValueError, match="listed twice"):
        ops.conv(SparseTensor(torch.ones(2, 1), edge), weight, target_coords=twice, dataflow=dataflow)
    with pytest.raises(ValueError, match="outside int32"):
        ops.generative_conv_transpose(SparseTensor(torch.ones(2, 1), edge), weight, dataflow=dataflow)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": torch.ones(27, 3, 1)}, r"\(27, 2, Cout\)"),
        ({"weight": torch.ones(9, 2, 1)}, "give kernel_size"),
        ({"weight": torch.ones(8, 2, 1)}, "odd sizes"),
        ({"bias": torch.ones(5)}, "bias must be"),
        ({"stride": 2}, "has stride 1"),
        ({"padding": 0}, "has padding"),
        ({"dilation": 1.5}, "dilation must be 3 integers"),
        ({"dataflow": "fast"}, "unknown dataflow"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.subm_conv(random_tensor(0, 0.1, 2), **{"weight": torch.ones(27, 2, 1), **options})


def test_a_map_is_built_once_and_again_after_the_voxels_are_edited(monkeypatch):
    built, match = [], tuned.match
    monkeypatch.setattr(tuned, "match", lambda *arguments: built.append(1) or match(*arguments))
    x, weight = (
        SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0]]).int()),
        torch.ones(27, 1, 1),
    )
    assert ops.subm_conv(ops.relu(ops.subm_conv(x, weight)), weight).feats.tolist() == [[4], [4]]
    assert len(built) == 1
    x.coords[1, 1] = 5
    assert ops.subm_conv(x, weight).feats.tolist() == [[1], [1]]


def test_a_copy_does_not_share_native_maps():
    x, weight = random_tensor(0, 0.3, 2), torch.ones(27, 2, 1)
    expected = ops.subm_conv(x, weight).feats
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert len(twin.maps) == 0 and torch.equal(ops.subm_conv(twin, weight).feats, expected)


def test_a_map_built_for_inference_serves_training():
    x = random_tensor(0, 0.3, 2)
    with torch.inference_mode():
        pooled = ops.avg_pool(x)
    ops.avg_pool(x).feats.sum().backward()
    assert x.feats.grad.sum().item() == pytest.approx(pooled.feats.numel())


def test_the_default_is_tuned_and_falls_back_without_a_compiler(monkeypatch):
    x, weight = random_tensor(0, 0.3, 2), torch.ones(27, 2, 1)
    assert default_dataflow(x.feats) == "tuned"
    expected = ops.subm_conv(x, weight).feats
    monkeypatch.setenv("CXX", "no-such-compiler")
    load.cache_clear()
    try:
        with pytest.warns(RuntimeWarning, match="portable path: no working C"):
            assert default_dataflow(x.feats) == "gather_scatter"
        assert_close(ops.subm_conv(x, weight).feats, expected)
    finally:
        load.cache_clear()


def test_the_example_in_the_docs_runs():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "sparse-ops.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["weight"].grad.shape == (27, 8, 16)
