"""A UNet in the manner of MinkUNet, for inference, and its time by layer."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import nn

from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.sparse import reference
from steadybench.sparse.backends.base import Sparse
from steadybench.sparse.cases.scene import HALVING, Counts, Scene, Verify, Work, case, exact
from steadybench.sparse.catalogue import LAYER_COLUMN, LAYERS_SUM_COLUMN
from steadybench.sparse.geometry import Geometry

WIDTHS = (1, 2, 4)  # of each level, in the input's channels
CENTRED = Geometry.submanifold(3)
TOLERANCE_FACTOR = 3  # over that of one convolution, as rounding passes through a dozen
COPIES = 6  # of the widest level's float64 features, were no level to shrink
LAPS_S, MIN_LAPS, MAX_LAPS = 0.1, 4, 50
Step = Callable[..., Any]


@dataclass(frozen=True)
class _Part:
    """One computation, by the library and by the reference."""

    run: Step
    expect: Step


def _chained(*parts: _Part) -> _Part:
    def through(steps: Sequence[Step]) -> Step:
        def call(*inputs: Any) -> Any:
            x = steps[0](*inputs)
            for step in steps[1:]:
                x = step(x)
            return x

        return call

    return _Part(through([part.run for part in parts]), through([part.expect for part in parts]))


class _Parts:
    """Makes the layers, and counts their work. A map is named by its kind and its finer level."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.op = scene, scene.backend.op
        self.levels = [scene.backend.level(f"level{number}", scene.dataflow) for number in range(len(WIDTHS))]
        self.cells, self.maps = [scene.cells], dict[tuple[str, int], reference.Map]()
        for level in range(len(WIDTHS) - 1):
            self.cells.append(self.map("down", level).out_coords)
        self.flops = self.edges = self.values = 0

    def map(self, kind: str, level: int) -> reference.Map:
        if (kind, level) not in self.maps:
            source, target = self.cells[level + (kind == "up")], None if kind == "down" else self.cells[level]
            geometry = CENTRED if kind == "same" else HALVING
            self.maps[kind, level] = reference.kernel_map(
                source, geometry, transposed=kind == "up", target=target
            )
        return self.maps[kind, level]

    def _weight(self, taps: int, pairs: int, rows: tuple[int, int], c_in: int, c_out: int) -> torch.Tensor:
        """Scaled by the inputs that an output really has, so that deep levels still count in the check."""
        self.flops += 2 * pairs * c_in * c_out
        self.values += rows[0] * c_in + rows[1] * c_out + taps * c_in * c_out
        return self.scene.uniform(taps, c_in, c_out, bound=(5 * rows[1] / (pairs * c_in)) ** 0.5)

    def convolution(self, kind: str, level: int, c_in: int, c_out: int) -> _Part:
        found = self.map(kind, level)
        rows = len(self.cells[level + (kind == "up")]), len(found.out_coords)
        weight = self._weight(len(found.by_tap), found.edges, rows, c_in, c_out)
        self.edges += found.edges
        run = getattr(self.levels[level], kind)(weight)
        return _Part(run, lambda values, *_: reference.convolve(self.map(kind, level), values, exact(weight)))

    def pointwise(self, level: int, c_in: int, c_out: int) -> _Part:
        count = len(self.cells[level])
        weight = self._weight(1, count, (count, count), c_in, c_out)
        run = self.scene.backend.pointwise(weight, None)
        return _Part(run, lambda values: reference.product(values, exact(weight)[0]))

    def norm(self, channels: int) -> _Part:
        return _Part(
            self.op("batch_norm")(self.scene.feats.new_empty(0, channels)), reference.fresh_batch_norm
        )

    def relu(self) -> _Part:
        return _Part(self.op("relu")(), reference.relu)

    def stage(self, kind: str, level: int, c_in: int, c_out: int) -> _Part:
        return _chained(self.convolution(kind, level, c_in, c_out), self.norm(c_out), self.relu())

    def block(self, level: int, c_in: int, c_out: int) -> _Part:
        """Residual, with a projection where the width changes."""
        first = self.stage("same", level, c_in, c_out)
        main = _chained(first, self.convolution("same", level, c_out, c_out), self.norm(c_out))
        same = _Part(lambda x: x, lambda values: values)
        short = same if c_in == c_out else _chained(self.pointwise(level, c_in, c_out), self.norm(c_out))
        add = self.op("add_aligned")
        summed = _Part(lambda x: add(main.run(x), short.run(x)), lambda x: main.expect(x) + short.expect(x))
        return _chained(summed, self.relu())

    def layers(self) -> dict[str, _Part]:
        """In the order in which they run."""
        widths = [factor * self.scene.channels for factor in WIDTHS]
        join = _Part(self.op("concatenate"), lambda a, b: np.hstack([a, b]))
        layers = {"stem": self.stage("same", 0, widths[0], widths[0])}
        for level, (fine, coarse) in enumerate(itertools.pairwise(widths)):
            layers[f"down{level + 1}"] = self.stage("down", level, fine, fine)
            layers[f"encoder{level + 1}"] = self.block(level + 1, fine, coarse)
        for level, (fine, coarse) in reversed(list(enumerate(itertools.pairwise(widths)))):
            layers[f"up{level + 1}"] = self.stage("up", level, coarse, fine)
            layers[f"decoder{level + 1}"] = _chained(join, self.block(level, 2 * fine, fine))
        return layers | {"head": self.pointwise(0, widths[0], widths[0])}


def _forward(layer: Callable[[str], Step], x: Any) -> Any:
    x, skips = layer("stem")(x), []
    for level in range(1, len(WIDTHS)):
        skips.append(x)
        x = layer(f"encoder{level}")(layer(f"down{level}")(x))
    for level in reversed(range(1, len(WIDTHS))):
        skip = skips.pop()
        x = layer(f"decoder{level}")(layer(f"up{level}")(x, skip), skip)
    return layer("head")(x)


class Layer(nn.Module):
    """A module, so that a profiler names it."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step = step

    def forward(self, *inputs: Sparse) -> Sparse:
        return self._step(*inputs)


class UNet(nn.ModuleDict):
    def forward(self, x: Sparse) -> Sparse:
        return _forward(self.__getitem__, x)


def _by_layer(net: UNet, device: Device, inputs: Callable[[], Sparse], samples: Sequence[float]) -> Counts:
    """From further calls with a clock around each layer."""
    laps: dict[str, list[float]] = defaultdict(list)

    def now() -> float:
        if device.kind == "cuda":
            torch.cuda.synchronize(device.torch)
        return perf_counter()

    def lapped(name: str) -> Step:
        def call(*given: Sparse) -> Sparse:
            start = now()
            output = net[name](*given)
            laps[name].append(now() - start)
            return output

        return call

    call_s = median(samples)
    net(inputs())  # a hot input gets its maps
    for _ in range(max(MIN_LAPS, min(MAX_LAPS, round(min(LAPS_S, sum(samples)) / call_s)))):
        _forward(lapped, inputs())
    seconds = {name: sorted(own)[len(own) // 4] for name, own in laps.items()}  # clear of interruptions
    total_s = sum(seconds.values())
    shares = {LAYER_COLUMN.format(name): 100 * own / total_s for name, own in seconds.items()}
    return shares | {LAYERS_SUM_COLUMN: 100 * total_s / call_s}


@case
def unet(scene: Scene) -> Work:
    """The range is padded to whole cells of the coarsest level, so that no voxel is lost and a flat layout fits."""
    require_memory(
        COPIES * 8 * scene.n * max(WIDTHS) * scene.channels, Device(), "the UNet and its reference"
    )
    cell = 2 ** (len(WIDTHS) - 1)
    padded = (scene.range[0], *(-(-extent // cell) * cell for extent in scene.range[1:]))
    parts = _Parts(scene)
    layers = parts.layers()
    net = UNet({name: Layer(part.run) for name, part in layers.items()})
    counts = {"edges": parts.edges, "flops": parts.flops, "bytes": parts.values * scene.feats.element_size()}

    def expect() -> Verify:
        out = _forward(lambda name: layers[name].expect, scene.values)
        return scene.is_sparse(scene.cells, out, tolerance=TOLERANCE_FACTOR * scene.tolerance)

    def count() -> Counts:
        parts.maps.clear()  # they would count toward the peak memory. A check, which needs them, comes first
        return counts

    return Work(
        lambda: (scene.backend.tensor(scene.feats, scene.coords, padded),),
        net,
        expect,
        count,
        statistics=lambda inputs, samples: _by_layer(net, scene.backend.device, lambda: inputs()[0], samples),
    )
