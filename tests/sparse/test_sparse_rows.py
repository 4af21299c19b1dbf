"""The ops without a kernel, against dictionaries, dense torch ops and published values."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from steadybench.sparse import SparseTensor, ops

cells = st.sampled_from([-(2**31), -3, -1, 0, 1, 2, 2**31 - 1])
voxels = st.tuples(st.integers(0, 1), cells, cells, st.integers(0, 1))
voxel_sets = st.lists(voxels, unique=True, max_size=30)


def tensor(rows, start=1.0):
    feats = torch.arange(len(rows), dtype=torch.float64)[:, None] + start
    return SparseTensor(feats, torch.tensor(rows, dtype=torch.int32).view(-1, 4))


def table(x):
    return {tuple(voxel): row for voxel, row in zip(x.coords.tolist(), x.feats.tolist(), strict=True)}


def batched(channels=4):
    """Shuffled rows of batches 0 and 2; batch 1 is empty."""
    torch.manual_seed(0)
    coords = (torch.rand(3, 3, 3, 3) < torch.tensor([0.5, 0, 0.5]).view(3, 1, 1, 1)).nonzero()
    feats = torch.randn(len(coords), channels, dtype=torch.float64)
    return SparseTensor(feats, coords[torch.randperm(len(coords))], (3, 3, 3, 3))


@given(voxel_sets, voxel_sets)
def test_rows_match_by_coordinate(left, right):
    a, b = tensor(left), tensor(right, 100.0)
    ta, tb = table(a), table(b)
    assert table(ops.add(a, b)) == {v: [ta.get(v, [0])[0] + tb.get(v, [0])[0]] for v in ta | tb}
    assert table(ops.concatenate(a, b)) == {v: ta[v] + tb[v] for v in ta if v in tb}
    assert list(table(ops.reindex(a, b.coords)).items()) == [(v, ta.get(v, [0])) for v in right]
    assert list(table(ops.add(a, tensor(left)))) == list(table(ops.concatenate(a, tensor(left)))) == left


@given(st.lists(voxels, max_size=40))
def test_duplicates_merge_in_order_of_first_appearance(rows):
    groups = {}
    for value, voxel in enumerate(rows, 1):
        groups.setdefault(voxel, []).append(value)
    merged = ops.merge_duplicates(tensor(rows))
    assert list(table(merged).items()) == [(v, [sum(values) / len(values)]) for v, values in groups.items()]


@given(voxel_sets)
def test_crop_and_downsample(rows):
    x = tensor(rows)
    assert list(table(ops.crop(x, (-1, -3, 0), (2, 1, 1)))) == [
        v for v in rows if -1 <= v[1] < 2 and -3 <= v[2] < 1 > v[3]
    ]
    assert ops.downsample(x.coords, (2, 3, 1)).tolist() == sorted(
        map(list, {(b, x // 2, y // 3, z) for b, x, y, z in rows})
    )


def test_upsample_fills_each_cell():
    assert ops.upsample(torch.tensor([[1, -1, 0, 2]]), (2, 1, 2)).tolist() == [
        [1, x, 0, z] for x in (-2, -1) for z in (4, 5)
    ]


def test_hashes_have_their_published_values():
    coords = torch.tensor([[0, 1, 2, 3], [1, -1, 5, 7]])
    assert ops.sphash(coords).tolist() == [4932904490461320209, -5104188356174523975]
    moved = ops.sphash(coords, torch.tensor([[0, 0, 0], [1, 0, -1]]))
    assert torch.equal(
        moved, torch.stack([ops.sphash(coords), ops.sphash(coords + torch.tensor([0, 1, 0, -1]))])
    )


def test_query_and_count():
    assert ops.sphashquery(torch.tensor([[5, 4], [-9, 99]]), torch.tensor([7, -9, 5, 5])).tolist() == [
        [2, -1],
        [1, -1],
    ]
    counts = ops.spcount(torch.tensor([2, -1, 0, 2, -7]), 4)
    assert counts.tolist() == [1, 0, 2, 0] and counts.dtype == torch.int32
    with pytest.raises(ValueError, match="past the last"):
        ops.spcount(torch.tensor([4]), 4)


def test_global_pools_and_an_empty_batch():
    x = batched()
    parts = [x.feats[x.coords[:, 0] == batch] for batch in range(3)]
    assert_close(ops.global_sum_pool(x), torch.stack([part.sum(0) for part in parts]))
    assert_close(ops.global_avg_pool(x), torch.stack([part.mean(0).nan_to_num() for part in parts]))
    with pytest.raises(ValueError, match="every batch"):
        ops.global_max_pool(x)
    full = SparseTensor(x.feats, x.coords // torch.tensor([2, 1, 1, 1]))
    assert_close(ops.global_max_pool(full), torch.stack([parts[0].amax(0), parts[2].amax(0)]))


def test_norms_equal_torchs():
    x, (weight, bias) = batched(), torch.randn(2, 4, dtype=torch.float64)
    expected = (x.feats - x.feats.mean(0)) / (x.feats.var(0, correction=0) + 1e-5).sqrt() * weight + bias
    assert_close(ops.batch_norm(x, weight, bias).feats, expected)
    y = ops.group_norm(x, 2, weight, bias)
    for batch in (0, 2):
        rows = x.coords[:, 0] == batch
        assert_close(y.feats[rows], functional.group_norm(x.feats[rows].t()[None], 2, weight, bias)[0].t())


def test_to_dense_is_channels_last_and_refuses_a_voxel_outside_the_range():
    x = batched()
    assert_close(
        ops.to_dense(x),
        torch.sparse_coo_tensor(x.coords.t(), x.feats, (3, 3, 3, 3, 4), check_invariants=True).to_dense(),
    )
    with pytest.raises(ValueError, match="outside the spatial_range"):
        ops.to_dense(SparseTensor(x.feats, x.coords - 1, x.spatial_range))


def test_voxelize_floors_and_sorts():
    points = torch.tensor([[1.2, 1, 1], [0.9, 1, 1], [1.4, 1.1, 1.2], [1.2, 1, 1]])
    arguments = (points, torch.tensor([[1.0], [2], [5], [7]]), 0.5, 1.0)
    batches = torch.tensor([0, 0, 0, 1])
    mean = ops.voxelize(*arguments, batch_indices=batches)
    assert list(table(mean).items()) == [((0, -1, 0, 0), [2]), ((0, 0, 0, 0), [3]), ((1, 0, 0, 0), [7])]
    assert ops.voxelize(*arguments, reduction="sum").feats.tolist() == [[2], [13]]
    with pytest.raises(ValueError, match="NaN"):
        ops.voxelize(points * torch.nan, points)


@pytest.mark.parametrize(("interpolation", "mode"), [("nearest", "nearest"), ("linear", "bilinear")])
def test_devoxelize_equals_grid_sample(interpolation, mode):
    x = batched()
    points = torch.rand(200, 3, dtype=torch.float64) * 4 - 1
    grid = (points - 1).flip(1).view(1, -1, 1, 1, 3)
    expected = functional.grid_sample(ops.to_dense(x)[:1].movedim(4, 1), grid, mode, align_corners=True)
    assert_close(
        ops.devoxelize(x, points * 0.5 + 3, 0.5, 3.0, interpolation=interpolation), expected.view(4, -1).t()
    )


def test_trilinear_weights_are_rescaled_over_the_corners_that_exist():
    weights = ops.calc_ti_weights(
        torch.tensor([[-0.75, 0.0, 3.5]]), torch.tensor([[0, -1, 0, 0, 0, 0, 0, 0]])
    )
    assert_close(weights, torch.tensor([[0.6, 0, 0, 0, 0.2, 0.2, 0, 0]]))


def shifted(x):
    return SparseTensor(x.feats * 2, x.coords + torch.tensor([0, 1, 0, 0]))


@pytest.mark.parametrize(
    "op",
    [
        lambda x: ops.add(x, shifted(x)).feats,
        lambda x: ops.concatenate(x, shifted(x)).feats,
        lambda x: ops.reindex(x, shifted(x)).feats,
        lambda x: ops.crop(x, 0, 2).feats,
        lambda x: ops.merge_duplicates(SparseTensor(x.feats, x.coords // 2)).feats,
        lambda x: ops.group_norm(ops.batch_norm(x), 2).feats,
        lambda x: ops.global_avg_pool(ops.gelu(ops.leaky_relu(ops.silu(x)))),
        lambda x: ops.pointwise_conv(x, x.feats[None, :2], x.feats[3]).feats,
        lambda x: ops.voxelize(x.coords[:, 1:] / 2, x.feats).feats,
        lambda x: ops.devoxelize(x, x.coords[:, 1:] + 0.3, interpolation="linear"),
        ops.to_dense,
    ],
)
def test_gradients_equal_finite_differences(op):
    x = batched(channels=2)
    assert torch.autograd.gradcheck(
        lambda feats: op(x.with_feats(feats)), x.feats.requires_grad_(), fast_mode=True
    )


@pytest.mark.parametrize(
    ("feats", "coords", "message"),
    [
        (torch.ones(2, 1), torch.zeros(2, 3, dtype=torch.int32), r"\(N, 4\)"),
        (torch.ones(3, 1), torch.zeros(2, 4, dtype=torch.int32), "a row a voxel"),
        (torch.ones(2, 1), torch.zeros(2, 4), "must hold integers"),
        (torch.ones(1, 1), torch.tensor([[0, 2**31, 0, 0]]), "fit in int32"),
    ],
)
def test_a_malformed_tensor_is_refused(feats, coords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SparseTensor(feats, coords)
