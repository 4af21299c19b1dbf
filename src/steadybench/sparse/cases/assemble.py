"""Makes a BenchmarkCase of one point of the catalogue, on one back end."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from steadybench.errors import SkipCase, WrongOutput
from steadybench.measure.case import BenchmarkCase, Params, Sampling
from steadybench.measure.suite import Json, Point
from steadybench.sparse.backends.base import Adapter
from steadybench.sparse.cases import convolutions, lookups, networks, tensors, unet  # noqa: F401  (they fill SETUPS)
from steadybench.sparse.cases.scene import SETUPS, CloudFile, Counts, Scene, Voxels, Work, cached_cloud
from steadybench.sparse.catalogue import CATALOGUE, DEFAULT, CatalogueCase, case_with
from steadybench.sparse.readers.raw import KITTI, BinFormat

SHUFFLED_CASE_BATCHES = 4


def make_case(
    backend: Adapter, settings: Json, clouds: Mapping[str, str], point: Point, cloud_reader: str | None = None
) -> BenchmarkCase:
    """`clouds` gives the path for each cloud's content hash. The case is for the point's mode only."""
    entry, params = CATALOGUE[point.case], point.params
    cloud = None
    if "cloud" in params:
        form = BinFormat.parse(params.get("bin_format", KITTI))
        cloud = CloudFile(Path(clouds[params["cloud"]]), params["voxel_size"], form, cloud_reader)
    voxels = _voxels(entry, params, settings["seed"], cloud)
    scene = Scene(backend, voxels, params["channels"], params["dtype"], settings["seed"])
    backend.require_dtype(scene.dtype)
    scene.dataflow = _dataflow(entry, scene)
    work = SETUPS[entry.op](scene)
    if point.mode == "hot_op" and entry.reuses in backend.rebuilds:
        raise SkipCase(f"{backend.name} builds this map again on every call, so it has only a cold time")
    # The harness checks a first call, but these modes go on to time calls that find a map cached.
    later_calls = int(point.mode == "backward" or (point.mode == "hot_op" and entry.reuses is not None))
    later_calls += backend.extra_checks if entry.dataflow else 0
    call = work.run
    inputs = functools.cache(work.prepare) if point.mode == "hot_op" else work.prepare
    return BenchmarkCase(
        name=entry.name,
        group=entry.group,
        params=(params,),
        setup=lambda _: work.prepare,
        prepare=lambda prepare: prepare(),
        run=lambda arguments: call(*arguments),
        backward=lambda arguments: call(*arguments),
        metrics=lambda _params, _fixture, _prepared, output: _counts(scene, work, output),
        units=entry.units,
        modes=(point.mode,),
        check=lambda _params, _fixture, prepared, output: _check(scene, work, prepared, output, later_calls),
        details=lambda *_: _details(entry, scene),
        statistics=work.statistics and functools.partial(work.statistics, inputs),
        sampling=Sampling(**settings["sampling"]),
        framework="torch",
    )


def _voxels(entry: CatalogueCase, params: Params, seed: int, cloud: CloudFile | None) -> Voxels:
    as_in_training = entry.op == "submanifold_shuffled"
    if as_in_training and params.get("shuffle"):
        raise SkipCase("every row is shuffled here, so subm3_default times this already")
    return Voxels(
        params["layout"],
        params["N"],
        cloud,
        params.get("batches", SHUFFLED_CASE_BATCHES if as_in_training else 1),
        seed if as_in_training or params.get("shuffle") else None,
    )


def _dataflow(entry: CatalogueCase, scene: Scene) -> str:
    if entry.dataflow != DEFAULT:
        return entry.dataflow or ""
    backend = scene.backend
    dataflow = backend.default_dataflow(scene.feats)
    if twin := case_with(entry.op, dataflow):
        reason = f"the default of {backend.name} here is {dataflow}, which is the case {twin.name}"
        raise SkipCase("; ".join(filter(None, [reason, backend.note_on_default(scene.feats)])))
    return dataflow


def _check(scene: Scene, work: Work, prepared: tuple[Any, ...], output: Any, later_calls: int) -> None:
    try:
        verify = work.expect()
        verify(output)
        for _ in range(later_calls):
            verify(work.run(*prepared))
    except WrongOutput as error:
        if scene.backend.hint_when_wrong:
            raise WrongOutput(f"{error}; {scene.backend.hint_when_wrong}") from error
        raise


def _counts(scene: Scene, work: Work, output: Any) -> Counts:
    """Every count is given, if only as None, because the harness would guess the others from any array."""
    counts: dict[str, Any] = {"n_in": scene.n, "channels_in": scene.channels}
    counts |= dict.fromkeys(("n_out", "channels_out", "elements"))
    if (result := work.result(output)) is not None:
        values = result if isinstance(result, torch.Tensor) else scene.backend.parts(result)[0]
        counts |= {"n_out": len(values), "elements": values.numel()}
        counts["channels_out"] = values.shape[1] if values.ndim == 2 else None
    counts |= work.counts()
    if "edges" in counts and counts["n_out"]:
        counts["avg_neighbors"] = counts["edges"] / counts["n_out"]
    return counts


def _details(entry: CatalogueCase, scene: Scene) -> dict[str, str]:
    notes = []
    if entry.dataflow == DEFAULT or entry.reuses == "upsampling":
        notes.append(scene.backend.note_on_default(scene.feats))
    if scene.voxels.cloud is not None:
        cloud = cached_cloud(scene.voxels.cloud)
        notes.insert(0, cloud.fault)
        if cloud.dropped:
            notes.append(f"left out {cloud.dropped:,} of {cloud.points:,} points as NaN or infinite")
    return {"dataflow": scene.dataflow, "note": "; ".join(filter(None, notes))}
