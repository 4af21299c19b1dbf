"""The convolutions: forward, a whole training step, and the gradients alone."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from steadybench.errors import SkipCase
from steadybench.measure.memory import require_memory
from steadybench.sparse import checks, reference
from steadybench.sparse.backends.base import Convolution
from steadybench.sparse.cases.scene import HALVING, SETUPS, Counts, Mapped, Scene, Verify, Work, exact
from steadybench.sparse.geometry import Geometry
from steadybench.sparse.reference import Array

SUBMANIFOLD = Convolution("submanifold", Geometry.submanifold(3))
EXPANDING = Convolution("ordinary", Geometry.of(3))
STRIDED = Convolution("ordinary", HALVING)
TRANSPOSED = Convolution("transposed", Geometry.of(3, 2, 1))

# In fp16 the gradient of a mean underflows, so the loss is scaled, as in mixed-precision training:
# until an output's gradient is the output itself, or less where that many rows would overflow dW.
FP16_SUMMED_ROWS = 16384
# The output, a temporary of its size, and the check's copy; a training step holds twice as many.
OUTPUT_COPIES = 3


def require_whole_window(scene: Scene, geometry: Geometry, what: str) -> None:
    for axis, extent, (k, *_) in zip("xyz", scene.range[1:], geometry.axes(), strict=True):
        if extent < k:
            raise SkipCase(
                f"{what} has no voxels: the layout's extent along {axis} is {extent}, "
                f"less than the unpadded kernel's {k}"
            )


class _Setup:
    """One convolution of one scene, with its reference."""

    def __init__(self, scene: Scene, convolution: Convolution, training: bool = False) -> None:
        self.scene, self.convolution = scene, convolution
        self.mapping = Mapped(
            convolution.geometry, convolution.kind == "transposed", convolution.kind != "ordinary"
        )
        weight = scene.weight(convolution.geometry.taps)
        self.weight = exact(weight)
        self.layer = scene.backend.convolution(convolution, weight.requires_grad_(training), scene.dataflow)
        if convolution.kind == "ordinary":
            require_whole_window(scene, convolution.geometry, "the output")
        self.edges, self.n_out = scene.map_size(self.mapping)
        if self.n_out == 0:
            raise SkipCase("the output has no voxels: every input lies past the last whole window")
        require_memory(OUTPUT_COPIES * (1 + training) * scene.traffic(self.n_out), scene.backend.device)

    def prepare(self) -> tuple[Any, ...]:
        scene = self.scene
        if self.convolution.kind != "transposed":
            return scene.wrapped()
        source = scene.backend.tensor(scene.feats, scene.coords, scene.range, stride=2)
        return source, scene.backend.target(source, scene.feats, scene.coords, scene.range)

    def expect(self) -> tuple[reference.Map, Array, Verify]:
        found = self.scene.reference_map(self.mapping)
        convolve = reference.normalized_convolve if self.convolution.normalized else reference.convolve
        out = convolve(found, self.scene.values, self.weight)
        return found, out, self.scene.is_sparse(found.out_coords, out, ordered=self.mapping.onto_layout)

    def counts(self, passes: int) -> Counts:
        """The forward pass, dX and dW each take one pass over the pairs."""
        scene, taps = self.scene, self.convolution.geometry.taps
        return {
            "edges": self.edges,
            "kernel_volume": taps,
            "flops": passes * 2 * self.edges * scene.channels**2,
            "bytes": passes * scene.traffic(scene.n + self.n_out + taps * scene.channels),
        }

    def expect_gradients(self, found: reference.Map, grad: Array) -> Verify:
        for_feats, for_weight = reference.gradients(found, self.scene.values, self.weight, grad)
        for_rows, for_sums = self.scene.tolerance, self.scene.reduction_tolerance

        def verify(gradients: Any) -> None:
            checks.require_values(checks.as_array(gradients[0]), for_feats, for_rows, "dX")
            checks.require_values(
                checks.as_array(self.layer.as_taps(gradients[1])), for_weight, for_sums, "dW"
            )

        return verify


def forward(convolution: Convolution, scene: Scene) -> Work:
    setup = _Setup(scene, convolution)
    return Work(setup.prepare, setup.layer.call, lambda: setup.expect()[2], partial(setup.counts, passes=1))


def step(convolution: Convolution, scene: Scene) -> Work:
    """The map, the forward pass, the loss mean(Y ** 2) and both gradients."""
    setup = _Setup(scene, convolution, training=True)
    feats = scene.feats.requires_grad_()
    values = setup.n_out * scene.channels
    loss_scale = values / 2 * min(1, FP16_SUMMED_ROWS / scene.n) if scene.dtype == torch.float16 else 1.0
    seed = torch.tensor(loss_scale, device=scene.device)

    def run(x: Any) -> tuple[Any, Any]:
        y = setup.layer.call(x)
        loss = scene.backend.parts(y)[0].float().square().mean()
        return y, torch.autograd.grad(loss, (feats, setup.layer.weight), seed)

    def expect() -> Verify:
        found, out, verify_forward = setup.expect()
        verify_gradients = setup.expect_gradients(found, out * np.float32(2 * loss_scale / values))

        def verify(output: tuple[Any, Any]) -> None:
            verify_forward(output[0])
            verify_gradients(output[1])

        return verify

    return Work(setup.prepare, run, expect, partial(setup.counts, passes=3), lambda output: output[0])


def gradients(convolution: Convolution, scene: Scene) -> Work:
    """dX and dW from a forward pass that was made beforehand."""
    setup = _Setup(scene, convolution, training=True)
    leaves = (scene.feats.requires_grad_(), setup.layer.weight)
    y = setup.layer.call(*setup.prepare())
    out, out_coords = scene.backend.parts(y)
    grad = scene.uniform(*out.shape, bound=1.0)

    def expect() -> Verify:
        found = scene.reference_map(setup.mapping)
        rows = checks.matching_rows(checks.as_array(out_coords), found.out_coords, setup.mapping.onto_layout)
        return setup.expect_gradients(found, checks.as_array(grad)[rows])

    run = partial(torch.autograd.grad, out, leaves, retain_graph=True)
    return Work(lambda: (grad,), run, expect, partial(setup.counts, passes=2), lambda output: y)


SETUPS.update(
    expanding=partial(forward, EXPANDING),
    strided=partial(forward, STRIDED),
    submanifold=partial(forward, SUBMANIFOLD),
    submanifold_shuffled=partial(forward, SUBMANIFOLD),  # the scene differs
    normalized=partial(forward, replace(SUBMANIFOLD, normalized=True)),
    transposed=partial(forward, TRANSPOSED),
    normalized_transposed=partial(forward, replace(TRANSPOSED, normalized=True)),
    expanding_step=partial(step, EXPANDING),
    submanifold_step=partial(step, SUBMANIFOLD),
    expanding_gradients=partial(gradients, EXPANDING),
    submanifold_gradients=partial(gradients, SUBMANIFOLD),
)
