"""The ops, and the reference that the suite checks with, against values made by spconv."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import torch

from steadybench.sparse import SparseTensor, ops, reference
from steadybench.sparse.dataflows import PORTABLE_DATAFLOWS
from steadybench.sparse.geometry import Geometry
from steadybench.sparse.layouts import LAYOUTS, layout_coords, range_of

FIXTURES = Path(__file__).parents[1] / "fixtures" / "sparse"
GOLDEN = {path.stem: dict(np.load(path)) for path in sorted(FIXTURES.glob("*.npz")) if path.stem != "layouts"}
CONVOLUTIONS = [name for name, case in GOLDEN.items() if "weight" in case]
AXES = ("kernel_size", "stride", "padding", "dilation")


def assert_close(actual, expected, tolerance=1e-5):
    actual = actual.detach().double().numpy() if isinstance(actual, torch.Tensor) else actual
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def check_golden(case, dtype, tolerance, **options):
    leaves = {
        name: torch.tensor(case[name], dtype=dtype, requires_grad=True)
        for name in ("feats", "weight", "bias")
        if name in case
    }
    keywords = {name: case[name] for name in AXES} | leaves
    if "target_coords" in case:
        keywords["target_coords"] = torch.tensor(case["target_coords"])
    x = SparseTensor(keywords.pop("feats"), torch.tensor(case["coords"]), case.get("spatial_range"))
    y = getattr(ops, str(case["op"]))(x, **keywords, **options)
    assert y.coords.dtype == torch.int32 and y.feats.dtype == dtype
    np.testing.assert_array_equal(y.coords, case["out_coords"])
    assert_close(y.feats, case["out_feats"], tolerance)
    y.feats.backward(torch.tensor(case["grad_out"], dtype=dtype))
    for name, leaf in leaves.items():
        assert_close(leaf.grad, case[f"grad_{name}"], tolerance)


@pytest.mark.parametrize("name", GOLDEN)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_default_path_matches(name, dtype, tolerance):
    check_golden(GOLDEN[name], dtype, tolerance)


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("dataflow", ["tuned", *PORTABLE_DATAFLOWS])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 5e-3)])
def test_every_dataflow_matches(name, dataflow, dtype, tolerance):
    check_golden(GOLDEN[name], dtype, tolerance, dataflow=dataflow)


@pytest.mark.parametrize("name", GOLDEN)
def test_reference_matches(name):
    case = GOLDEN[name]
    op, feats = str(case["op"]), case["feats"].astype(np.float64)
    found = reference.kernel_map(
        case["coords"],
        Geometry.of(*(case[axis] for axis in AXES)),
        transposed="transpose" in op or "upsample" in op,
        target=case["coords"] if "subm" in op else case.get("target_coords"),
        spatial_range=case.get("spatial_range"),
    )
    np.testing.assert_array_equal(found.out_coords, case["out_coords"])
    assert found.edges == case["n_pairs"]
    if op == "normalized_subm_conv":
        assert_close(
            reference.normalized_convolve(found, feats, case["weight"]) + case["bias"], case["out_feats"]
        )
    elif "weight" in case:
        assert_close(
            reference.convolve(found, feats, case["weight"]) + case.get("bias", 0), case["out_feats"]
        )
        for_feats, for_weight = reference.gradients(found, feats, case["weight"], case["grad_out"])
        assert_close(for_feats, case["grad_feats"])
        assert_close(for_weight, case["grad_weight"])
    elif op != "max_pool":
        shares = reference.trilinear_tap_weights(2) if op == "trilinear_upsample" else None
        assert_close(reference.weighted_mean(found, feats, shares), case["out_feats"])


def test_every_op_is_exported():
    public = {name for name, value in inspect.getmembers(ops, callable) if not name.startswith("_")}
    assert public == set(ops.__all__) >= {str(case["op"]) for case in GOLDEN.values()}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_equal_torch_lattices(name):
    with np.load(FIXTURES / "layouts.npz") as expected:
        for count in (100, 1100):
            np.testing.assert_array_equal(layout_coords(name, count), expected[f"{name}_{count}"])


@pytest.mark.parametrize(
    ("name", "extents", "edges"),
    [
        ("isolated", (139248, 155734, 188584), 8192),
        ("plane", (92, 90, 1), 72642),
        ("block8", (26, 26, 17), 170368),
    ],
)
def test_layouts_have_their_published_range_and_edges(name, extents, edges):
    coords = layout_coords(name, 8192)
    assert range_of(coords) == (1, *extents)
    assert reference.kernel_map(coords, Geometry.submanifold(3), target=coords).edges == edges
