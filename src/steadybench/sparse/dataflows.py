"""The portable dataflows: five ways to lay out a kernel map and convolve with it, in plain torch.

They give one result, and differ in the map's format, in the memory they touch and in how much
arithmetic they spend on absent neighbours.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from steadybench.sparse.pairs import Pairs, piece_rows

# Rows in one implicit-GEMM product: a CPU wants them in cache, an accelerator wants few launches.
CPU_TILE_ROWS = 1024
ACCELERATOR_TILE_ROWS = 65536
# Taps beyond this share mask bits. That only makes the sort group rows less well.
MASK_BITS = 48


class Plan(ABC):
    """A kernel map in one dataflow's format. Weights are (taps, Cin, Cout)."""

    pairs: Pairs

    @abstractmethod
    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor: ...

    @abstractmethod
    def weight_gradient(self, feats: Tensor, grad: Tensor) -> Tensor: ...

    @abstractmethod
    def input_gradient(self, grad: Tensor, weight: Tensor) -> Tensor: ...

    @abstractmethod
    def read_back(self) -> Pairs:
        """The pairs as this format holds them, so that a check sees what a convolution would."""


class PortablePlan(Plan):
    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        self.shape = (len(pairs.counts), pairs.n_in, pairs.n_out)

    @cached_property
    def reverse(self) -> Plan:
        return type(self)(self.pairs.swapped())

    def input_gradient(self, grad: Tensor, weight: Tensor) -> Tensor:
        return self.reverse.convolve(grad, weight.transpose(1, 2).contiguous())

    def _zero_gradient(self, feats: Tensor, grad: Tensor) -> Tensor:
        # Summed over many tiles, which half precision would not survive.
        dtype = torch.promote_types(feats.dtype, torch.float32)
        return feats.new_zeros((self.shape[0], feats.shape[1], grad.shape[1]), dtype=dtype)

    def _collect(self, pieces: list[tuple[Tensor, Tensor, Tensor]]) -> Pairs:
        if not pieces:
            none = self.pairs.in_rows[:0]
            pieces = [(none, none, none)]
        in_rows, out_rows, taps = (torch.cat(column) for column in zip(*pieces, strict=True))
        return Pairs.collect(in_rows, out_rows, taps, self.shape)


class GatherScatter(PortablePlan):
    """For each tap: copy its input rows together, multiply, and add into its output rows."""

    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs)
        step = piece_rows(pairs.in_rows)
        self.lists = [
            (tap, *piece)
            for tap, in_rows, out_rows in pairs.by_tap()
            if tap != pairs.identity_tap
            for piece in zip(in_rows.split(step), out_rows.split(step), strict=True)
        ]

    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor:
        if self.pairs.identity_tap is None:
            out = feats.new_zeros((self.pairs.n_out, weight.shape[2]))
        else:
            out = feats @ weight[self.pairs.identity_tap]
        for tap, in_rows, out_rows in self.lists:
            out.index_add_(0, out_rows, feats.index_select(0, in_rows) @ weight[tap])
        return out

    def weight_gradient(self, feats: Tensor, grad: Tensor) -> Tensor:
        result = self._zero_gradient(feats, grad)
        if self.pairs.identity_tap is not None:
            result[self.pairs.identity_tap] = feats.t() @ grad
        for tap, in_rows, out_rows in self.lists:
            result[tap] += feats.index_select(0, in_rows).t() @ grad.index_select(0, out_rows)
        return result

    def read_back(self) -> Pairs:
        return self.pairs


class _Selection:
    """A sparse matrix of ones, by rows. Its product reads the other operand's rows in place."""

    def __init__(self, rows: Tensor, columns: Tensor, height: int) -> None:
        self.columns = columns[rows.argsort(stable=True)]
        self.starts = pad(torch.bincount(rows, minlength=height).cumsum(0), (1, 0))

    def __matmul__(self, dense: Tensor) -> Tensor:
        if len(self.columns) == 0:
            return dense.new_zeros((len(self.starts) - 1, dense.shape[1]))
        # Unlike torch.sparse, embedding_bag has half precision on every device.
        return embedding_bag(self.columns, dense, self.starts, mode="sum", include_last_offset=True)

    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.columns))


class FetchOnDemand(PortablePlan):
    """For each tap: multiply all rows where they lie, and let a sparse product fetch the pairs."""

    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs)
        self.selections = {
            tap: _Selection(out_rows, in_rows, pairs.n_out) for tap, in_rows, out_rows in pairs.by_tap()
        }

    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor:
        out = feats.new_zeros((self.pairs.n_out, weight.shape[2]))
        for tap, selection in self.selections.items():
            out += selection @ (feats @ weight[tap])
        return out

    def weight_gradient(self, feats: Tensor, grad: Tensor) -> Tensor:
        assert isinstance(self.reverse, FetchOnDemand)
        result = self._zero_gradient(feats, grad)
        for tap, selection in self.reverse.selections.items():
            result[tap] = feats.t() @ (selection @ grad)
        return result

    def read_back(self) -> Pairs:
        return self._collect(
            [(s.columns, s.rows(), torch.full_like(s.columns, t)) for t, s in self.selections.items()]
        )


class FusedFetchOnDemand(PortablePlan):
    """Fetch-on-demand with one dense and one sparse product for all the taps together."""

    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs)
        self.taps, slots = _number_used_taps(pairs)
        # Row `input row * used taps + slot` of the dense product belongs to that row and tap.
        products = pairs.in_rows * len(self.taps) + slots
        self.selection = _Selection(pairs.out_rows, products, pairs.n_out)

    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor:
        side_by_side = weight[self.taps].transpose(0, 1).flatten(1)
        products = (feats @ side_by_side).view(len(feats) * len(self.taps), weight.shape[2])
        return self.selection @ products

    def weight_gradient(self, feats: Tensor, grad: Tensor) -> Tensor:
        used, c_in, c_out = len(self.taps), feats.shape[1], grad.shape[1]
        spread = grad.new_zeros((len(feats) * used, c_out))
        spread.index_copy_(0, self.selection.columns, grad.index_select(0, self.selection.rows()))
        side_by_side = feats.t() @ spread.view(len(feats), used * c_out)
        result = self._zero_gradient(feats, grad)
        result[self.taps] = side_by_side.view(c_in, used, c_out).transpose(0, 1).to(result.dtype)
        return result

    def read_back(self) -> Pairs:
        used, products = max(1, len(self.taps)), self.selection.columns
        return self._collect([(products // used, self.selection.rows(), self.taps[products % used])])


class ImplicitGemm(PortablePlan):
    """An (outputs, taps) table of neighbours: one product a tile, each output written once."""

    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs)
        self.taps, self.table = _neighbour_table(pairs)

    def _tiles(self) -> Iterator[slice]:
        step = _tile_rows(self.table)
        return (slice(start, start + step) for start in range(0, len(self.table), step))

    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor:
        padded, stacked = _with_zero_row(feats), weight[self.taps].flatten(0, 1)
        out = feats.new_empty((self.pairs.n_out, weight.shape[2]))
        for tile in self._tiles():
            torch.mm(_windows(padded, self.table[tile]), stacked, out=out[tile])
        return out

    def weight_gradient(self, feats: Tensor, grad: Tensor) -> Tensor:
        padded, result = _with_zero_row(feats), self._zero_gradient(feats, grad)
        used = result[self.taps]
        for tile in self._tiles():
            used += (_windows(padded, self.table[tile]).t() @ grad[tile]).view(used.shape)
        return result.index_copy_(0, self.taps, used)

    def read_back(self) -> Pairs:
        rows, slots = (self.table != self.pairs.n_in).nonzero(as_tuple=True)
        return self._collect([(self.table[rows, slots], rows, self.taps[slots])])


class SortedImplicitGemm(PortablePlan):
    """Implicit GEMM on rows sorted by which neighbours they have, so a tile can leave taps out.

    The taps are cut into `splits` groups that are sorted apart, as short masks repeat more often.
    """

    def __init__(self, pairs: Pairs, splits: int = 3) -> None:
        super().__init__(pairs)
        self.splits = splits
        self.tiles: list[tuple[Tensor, Tensor, Tensor]] = []  # output rows, taps, neighbours
        taps, table = _neighbour_table(pairs)
        groups = zip(taps.tensor_split(splits), table.tensor_split(splits, dim=1), strict=True)
        for group_taps, group_table in groups:
            self.tiles += self._sorted_tiles(group_taps, group_table)

    def _sorted_tiles(self, taps: Tensor, table: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        present = table != self.pairs.n_in
        rows = present.any(1).nonzero().flatten()
        if len(rows) == 0:
            return
        bits = 2 ** (torch.arange(len(taps), device=table.device) % MASK_BITS)
        order = (present[rows] * bits).sum(1).argsort(stable=True)
        for tile_rows in rows[order].split(_tile_rows(table)):
            slots = present[tile_rows].any(0).nonzero().flatten()
            yield tile_rows, taps[slots], table[tile_rows].index_select(1, slots)

    @cached_property
    def reverse(self) -> Plan:
        return SortedImplicitGemm(self.pairs.swapped(), self.splits)

    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor:
        padded = _with_zero_row(feats)
        out = feats.new_zeros((self.pairs.n_out, weight.shape[2]))
        for rows, taps, table in self.tiles:
            out.index_add_(0, rows, _windows(padded, table) @ weight[taps].flatten(0, 1))
        return out

    def weight_gradient(self, feats: Tensor, grad: Tensor) -> Tensor:
        padded, result = _with_zero_row(feats), self._zero_gradient(feats, grad)
        for rows, taps, table in self.tiles:
            part = _windows(padded, table).t() @ grad.index_select(0, rows)
            result.index_add_(0, taps, part.view(len(taps), *result.shape[1:]).to(result.dtype))
        return result

    def read_back(self) -> Pairs:
        pieces = []
        for rows, taps, table in self.tiles:
            at, slots = (table != self.pairs.n_in).nonzero(as_tuple=True)
            pieces.append((table[at, slots], rows[at], taps[slots]))
        return self._collect(pieces)


def _number_used_taps(pairs: Pairs) -> tuple[Tensor, Tensor]:
    """The taps that have pairs, and each pair's position among them."""
    used = torch.tensor(pairs.counts, device=pairs.in_rows.device) > 0
    return used.nonzero().flatten(), pairs.per_pair(used.cumsum(0) - 1)


def _neighbour_table(pairs: Pairs) -> tuple[Tensor, Tensor]:
    """The used taps, and the (outputs, used taps) input rows; `n_in` stands for no neighbour."""
    taps, slots = _number_used_taps(pairs)
    table = taps.new_full((pairs.n_out, len(taps)), pairs.n_in, dtype=torch.int32)
    table[pairs.out_rows, slots] = pairs.in_rows.int()
    return taps, table


def _tile_rows(table: Tensor) -> int:
    return CPU_TILE_ROWS if table.device.type == "cpu" else ACCELERATOR_TILE_ROWS


def _with_zero_row(feats: Tensor) -> Tensor:
    return pad(feats, (0, 0, 0, 1))


def _windows(padded: Tensor, table: Tensor) -> Tensor:
    """Each output's neighbours side by side: (rows, taps * Cin)."""
    rows, taps = table.shape
    return padded.index_select(0, table.flatten()).view(rows, taps * padded.shape[1])


PORTABLE_DATAFLOWS: dict[str, Callable[[Pairs], Plan]] = {
    "gather_scatter": GatherScatter,
    "fetch_on_demand": FetchOnDemand,
    "fetch_on_demand_fused": FusedFetchOnDemand,
    "implicit_gemm": ImplicitGemm,
    "implicit_gemm_sorted": SortedImplicitGemm,
    "implicit_gemm_sorted_2": partial(SortedImplicitGemm, splits=2),
}
