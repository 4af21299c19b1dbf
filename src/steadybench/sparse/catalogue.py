"""Every case by name: torch-lattice's 54 in seven groups, and ours in the groups `tuned` and `unet`."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT = "default"  # as a dataflow: whichever the back end takes when it is not told
FORWARD_MODES = ("cold_op", "hot_op")
# Of a network's rows: a layer's share of its time, and the layers' own times together against the timed call.
LAYER_COLUMN, LAYERS_SUM_COLUMN = "layer_{}_pct", "layers_sum_pct"


@dataclass(frozen=True)
class CatalogueCase:
    group: str
    name: str
    op: str  # what is computed, and the function under cases/ that sets it up
    units: tuple[str, ...]  # the counts that get a rate; the first is the case's throughput
    # The kind of map that `cold_op` builds and `hot_op` reuses. Without one they time the same work.
    reuses: str | None = None
    dataflow: str | None = None
    modes: tuple[str, ...] = FORWARD_MODES


def _plain(group: str, unit: str, *names: str) -> list[CatalogueCase]:
    return [CatalogueCase(group, name, name, (unit,)) for name in names]


def _aligned(name: str) -> CatalogueCase:
    return CatalogueCase("tensor", name, name, ("elements",), reuses="alignment")


def _map(group: str, name: str, dataflow: str) -> CatalogueCase:
    return CatalogueCase(group, name, "submanifold_map", ("edges",), dataflow=dataflow)


def _mapped(group: str, name: str, op: str, reuses: str, dataflow: str) -> CatalogueCase:
    return CatalogueCase(group, name, op, ("elements", "edges"), reuses, dataflow)


def _backward(group: str, name: str, op: str, dataflow: str) -> CatalogueCase:
    return CatalogueCase(group, name, op, ("elements", "edges"), dataflow=dataflow, modes=("backward",))


def _upsampling(op: str) -> CatalogueCase:
    return CatalogueCase("nn", f"{op}_module", op, ("elements", "edges"), reuses="upsampling")


_ENTRIES = [
    *_plain("tensor", "n_in", "sparse_tensor_construct", "sparse_tensor_to_device_noop"),
    CatalogueCase("tensor", "sparse_construct_mean_duplicates", "mean_duplicates", ("elements", "n_in")),
    *_plain("tensor", "elements", "sparse_tensor_half", "cat_features", "generative_add_overlap"),
    _aligned("generative_add_shifted"),
    _aligned("sparse_reindex"),
    *_plain("tensor", "n_in", "prune_mask", "global_avg_pool", "global_max_pool", "crop_center_half"),
    *_plain("tensor", "elements", "relu", "silu", "leaky_relu", "batch_norm_module", "group_norm_module"),
    *_plain("hash", "n_in", "sphash", "kernel_sphash_k27", "sphashquery_self", "spcount_mod4096"),
    *_plain("dense", "elements", "to_dense_forward"),
    *_plain("dense", "points", "spvoxelize_forward", "spdevoxelize_forward", "calc_ti_weights"),
    *_plain("kmap", "n_in", "spdownsample_stride2_k2", "spupsample_generative_stride2_k2"),
    _map("kmap", "build_kmap_igemm_unsorted_subm_k3", "implicit_gemm"),
    _map("kmap", "build_kmap_igemm_sorted_subm_k3", "implicit_gemm_sorted"),
    _map("kmap", "build_kmap_fod_fused_subm_k3", "fetch_on_demand_fused"),
    _map("kmap", "build_kmap_fod_no_fusion_subm_k3", "fetch_on_demand"),
    _map("kmap", "build_kmap_gather_scatter_subm_k3", "gather_scatter"),
    *_plain("conv", "elements", "conv1x1_matmul"),
    _mapped("conv", "conv3_implicit_gemm_unsorted", "expanding", "generated", "implicit_gemm"),
    _mapped("conv", "conv3_implicit_gemm_sorted", "expanding", "generated", "implicit_gemm_sorted"),
    _mapped("conv", "conv3_fetch_on_demand_fused", "expanding", "generated", "fetch_on_demand_fused"),
    _mapped("conv", "conv3_fetch_on_demand_no_fusion", "expanding", "generated", "fetch_on_demand"),
    _mapped("conv", "conv3_gather_scatter", "expanding", "generated", "gather_scatter"),
    _mapped("conv", "conv2_stride2_implicit", "strided", "generated", "implicit_gemm_sorted_2"),
    _mapped("conv", "subm3_implicit_gemm_unsorted", "submanifold", "submanifold", "implicit_gemm"),
    _mapped("conv", "normalized_subm3_gather_scatter", "normalized", "submanifold", "gather_scatter"),
    _mapped("conv", "conv_transpose3_target", "transposed", "target", "gather_scatter"),
    _mapped("conv", "normalized_conv_transpose3_target", "normalized_transposed", "target", "gather_scatter"),
    CatalogueCase("nn", "sparse_classifier_module", "classifier", ("elements", "n_in")),
    *_plain("nn", "elements", "sparse_residual_add_module", "sparse_residual_cat_module"),
    *_plain("nn", "elements", "activation_chain_module"),
    _upsampling("pool_transpose_generated"),
    _upsampling("pool_transpose_target"),
    _upsampling("trilinear_upsample_generated"),
    _upsampling("trilinear_upsample_target"),
    _backward("train", "conv3_implicit_unsorted_forward_backward", "expanding_step", "implicit_gemm"),
    _backward("train", "conv3_implicit_sorted_forward_backward", "expanding_step", "implicit_gemm_sorted"),
    _backward("train", "conv3_fetch_on_demand_forward_backward", "expanding_step", "fetch_on_demand"),
    _map("tuned", "build_kmap_default_subm_k3", DEFAULT),
    _mapped("tuned", "subm3_default", "submanifold", "submanifold", DEFAULT),
    _mapped("tuned", "subm3_default_shuffled", "submanifold_shuffled", "submanifold", DEFAULT),
    _mapped("tuned", "conv3_default", "expanding", "generated", DEFAULT),
    _mapped("tuned", "conv2_stride2_default", "strided", "generated", DEFAULT),
    _backward("tuned", "subm3_default_gradients", "submanifold_gradients", DEFAULT),
    _backward("tuned", "conv3_default_gradients", "expanding_gradients", DEFAULT),
    _backward("tuned", "subm3_default_forward_backward", "submanifold_step", DEFAULT),
    _mapped("unet", "unet", "unet", "generated", DEFAULT),
]

CATALOGUE = {entry.name: entry for entry in _ENTRIES}
GROUPS = tuple(dict.fromkeys(entry.group for entry in _ENTRIES))


def case_with(op: str, dataflow: str) -> CatalogueCase | None:
    """The case that times `op` in a named dataflow, which a default must not time again."""
    return next((entry for entry in _ENTRIES if (entry.op, entry.dataflow) == (op, dataflow)), None)
