"""The float32 weights' logits. They are kept on disk, within a limit, for the run's other jobs."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.files.atomic import replacing
from steadybench.files.hashing import digest
from steadybench.measure.devices import Device
from steadybench.plugin.kinds import Source

MAX_KEPT_BYTES = 900_000_000  # below what a run's scratch folder is trimmed to


class Reference:
    def __init__(self, source: Source, identity: str, device: Device) -> None:
        self._source, self._identity, self._device = source, identity, device
        self._taken: int | None = None  # bytes, in the folder

    @functools.cached_property
    def _model(self) -> Any:
        """Plain JAX needs no compiler and starts sooner than transformers, which reads more models."""
        from steadybench.models.engines import hf_transformers, xla

        try:
            return xla.open_engine(self._source, "float32", [], self._device)
        except BenchmarkError:
            if self._source.format not in ("huggingface", "peft"):
                raise
            return hf_transformers.open_engine(self._source, "float32", [], Device())

    def scores(self, tokens: np.ndarray, folder: Path | None) -> Iterator[np.ndarray]:
        if folder is None:
            return self._computed(tokens)
        path = folder / digest([self._identity, self._device.name, tokens.tolist()])
        if not path.exists():
            pieces = self._computed(tokens)
            first = next(pieces)
            pieces = itertools.chain([first], pieces)
            self._taken = (self._taken or _size(folder)) + len(tokens) * first[0].nbytes
            if self._taken > MAX_KEPT_BYTES:
                return pieces
            full_disk = contextlib.suppress(BenchmarkError)  # it costs only time
            with full_disk, replacing(path) as temporary, temporary.open("wb") as file:
                for piece in pieces:
                    np.save(file, piece)
        try:
            return _read(path.open("rb"), len(tokens))
        except OSError:
            return self._computed(tokens)

    def _computed(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        limit = self._model.max_context
        if limit is not None and len(tokens) > limit:
            raise Unsupported(f"its max_context is {limit}. Set `quality.window` to that")
        return iter(self._model.scores(tokens))


def _size(folder: Path) -> int:
    total = 0
    for path in folder.glob("*"):
        with contextlib.suppress(OSError):  # another job has renamed or removed it
            total += path.stat().st_size
    return total


def _read(file: IO[bytes], count: int) -> Iterator[np.ndarray]:
    with file:
        while count:
            yield (piece := np.load(file))
            count -= len(piece)
