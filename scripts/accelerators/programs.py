"""The product's own programs, compiled from the shapes of their arrays alone."""

import functools
from dataclasses import dataclass
from typing import Any
from unittest import mock

import jax
import numpy as np

from steadybench.matmul.kernel import pallas_matmul, require_triton
from steadybench.measure.devices import Device
from steadybench.models.architecture import is_matrix
from steadybench.models.decoder import blocks
from steadybench.models.decoder.formats import AUTO
from steadybench.models.decoder.loaded import LoadedModel
from steadybench.models.engines.xla import make_ops
from steadybench.models.readers.formats import read_model
from steadybench.models.readers.stored import StoredModel
from steadybench.models.training import with_xla
from steadybench.plugin.kinds import Source


@dataclass(frozen=True)
class Absent(Device):
    handle: Any = None

    def jax(self) -> Any:
        return self.handle

    def outline(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(self.handle))


class Decoder(LoadedModel):
    def __init__(self, source: Source, dtype: str, device: Absent, cache_type: str = AUTO) -> None:
        super().__init__(read_model(source), make_ops(dtype, device, cache_type), device.jax())

    def _load(self, name: str, stored: StoredModel) -> Any:
        shape = self._shapes[name]
        if (bits := self.ops.formats.bits_of(self.architecture, name)) <= 8:
            return self._abstract(blocks.stored_shape(shape, bits), np.uint8)
        return self._abstract(shape, self.ops.dtype if is_matrix(name) else np.float32)


class Trainer(with_xla.XlaTrainer):
    def _put(self, value: Any) -> Any:
        return jax.tree.map(lambda each: self._device.outline(each.shape, each.dtype), value)

    def compile(self, batch: int, length: int) -> Any:
        with mock.patch.object(with_xla, "require_memory"):
            self.prepare(np.zeros((batch, length + 1), np.int32))
        return self._program.compiled


def pallas(device: Absent, shape: tuple[int, ...], tiles: tuple[int, ...], dtype: str) -> Any:
    if device.kind == "cuda":
        require_triton(device.jax())
    n, k, m = shape
    kernel = jax.jit(functools.partial(pallas_matmul, tiles=tiles, target=device.kind))
    return kernel.lower(device.outline((n, k), dtype), device.outline((k, m), dtype)).compile()
