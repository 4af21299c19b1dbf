"""The `sparse` suite: one subject for each group of cases and each back end."""

from __future__ import annotations

import functools
import os
import shutil
import sys
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, warn
from steadybench.files.hashing import FileMemo, digest
from steadybench.files.patterns import distinct_names
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject, require_point_count
from steadybench.plugin.kinds import Backend, Derived, PlanContext, Suite
from steadybench.plugin.registry import on_device
from steadybench.sparse.catalogue import CATALOGUE, GROUPS, CatalogueCase
from steadybench.sparse.clouds import bin_format_of, load_cloud
from steadybench.sparse.readers.raw import KITTI, BinFormat
from steadybench.sparse.settings import PRESETS, SECTION

BUILDER = "steadybench.sparse.builder:build"
TABLE_DTYPES = {"fp32": "float32", "fp16": "float16"}  # as the other tables spell them
# Estimates for a scheduler. The largest output has 27 rows for each input, and is held a few times over.
BASE_MEMORY_MB = 1500
BYTES_PER_VOXEL, BYTES_PER_FEATURE = 6000, 500
SECONDS_PER_POINT, SECONDS_PER_FEATURE = 1.0, 2e-6


@dataclass
class _Inputs:
    params: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # path to content hash
    notes: dict[str, str] = field(default_factory=dict)  # by layout


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    return section_subjects(context.config["sparse"], device, context.hashes)


def selected_cases(section: Json) -> list[CatalogueCase]:
    parts = [part.strip().lower() for part in section["case_filter"] or [""]]
    entries = [
        entry
        for entry in CATALOGUE.values()
        if entry.group in section["groups"]
        and any(part in entry.name for part in parts)
        and set(entry.modes) & set(section["modes"])
    ]
    if not entries:
        raise BenchmarkError(
            f"no sparse case is in the groups {', '.join(section['groups'])}, has one of the modes "
            f"{', '.join(section['modes'])} and has {' or '.join(map(repr, parts))} in its name. "
            "`steadybench sparse --list` shows the cases."
        )
    return entries


def section_subjects(section: Json, device: Device, hashes: FileMemo | None = None) -> list[Subject]:
    entries = selected_cases(section)
    points_per_input = sum(mode in section["modes"] for entry in entries for mode in entry.modes)
    inputs = _inputs(section, device, hashes or FileMemo(), points_per_input * len(section["backends"]))
    by_group = {group: [entry for entry in entries if entry.group == group] for group in GROUPS}
    return [
        subject
        for backend in section["backends"]
        for subject in _backend_subjects(section, device, backend, by_group, inputs)
    ]


def _backend_subjects(
    section: Json, device: Device, backend: Json, by_group: dict[str, list[CatalogueCase]], inputs: _Inputs
) -> list[Subject]:
    name, preset, python = backend["name"], PRESETS[section["preset"]], _interpreter(backend)
    library, own_identity, fault = on_device(Backend(name, "", "", ""), device, "back end")
    outcome = None
    if fault:
        outcome = ("error", fault)
    elif device.kind == "tpu":
        outcome = ("skipped", "the sparse ops are written in torch, for CPUs and CUDA")
    elif python is None and find_spec(library.module.partition(".")[0]) is None:
        outcome = ("skipped", library.how_to_install)
    identity = {
        "backend": name,
        "sampling": asdict(preset.sampling),
        **{key: section[key] for key in ("seed", "allow_tf32", "allow_fp16", "hash_rsv_ratio")},
        **own_identity,
    }
    # The roofline must hold TF32 products against TF32's peak.
    dtypes = TABLE_DTYPES | ({"fp32": "tfloat32"} if device.kind == "cuda" and section["allow_tf32"] else {})
    voxels = max(params["N"] for params in inputs.params)
    features = voxels * max(params["channels"] for params in inputs.params)
    return [
        Subject(
            suite="sparse",
            name=f"{group}-{name}",
            builder=BUILDER,
            points=tuple(
                Point(entry.name, params, mode, _columns(entry, params, mode, dtypes, inputs.notes), outcome)
                for entry in entries
                for params in inputs.params
                for mode in entry.modes
                if mode in section["modes"]
            ),
            identity=identity,
            source={
                "clouds": {content: path for path, content in inputs.files.items()},
                "library": [library.adapter, library.module, library.how_to_install],
                **({"cloud_reader": sys.executable} if python and inputs.files else {}),
            },
            columns={"group": group, "backend": name},
            libraries=("torch", *library.libraries),
            code=(library.adapter,),
            files=inputs.files,
            rounds=section["rounds"] or preset.rounds,
            check_every_round=False,
            energy=False,  # a second for each of hundreds of points
            python=python,
            memory_mb=BASE_MEMORY_MB + (voxels * BYTES_PER_VOXEL + features * BYTES_PER_FEATURE) // 10**6,
            seconds_per_point=SECONDS_PER_POINT + features * SECONDS_PER_FEATURE,
        )
        for group, entries in by_group.items()
        if entries
    ]


def _interpreter(backend: Json) -> str | None:
    if backend["python"] is None:
        return None
    found = shutil.which(os.path.expanduser(backend["python"]))
    if found is None:
        raise BenchmarkError(
            f"{backend['python']}: the interpreter of the back end {backend['name']} is not a program. "
            "Give the path of its environment's bin/python."
        )
    return os.path.abspath(found)  # not resolved: an environment's python is a link that leads out of it


def _inputs(section: Json, device: Device, hashes: FileMemo, points_per_input: int) -> _Inputs:
    preset = PRESETS[section["preset"]]
    sizes, channels = section["sizes"] or preset.sizes, section["channels"] or preset.channels
    only_clouds = section["clouds"] and not section["layouts"] and not section["sizes"]
    layouts = () if only_clouds else section["layouts"] or preset.layouts
    count = (len(sizes) * len(layouts) + len(section["clouds"])) * len(channels)
    require_point_count("sparse", count * points_per_input)

    shared: dict[str, Any] = {"dtype": section["dtype"] or ("fp16" if device.kind == "cuda" else "fp32")}
    shared |= {"shuffle": True} if section["shuffle"] else {}
    shared |= {"batches": section["batches"]} if section["batches"] > 1 else {}
    inputs = _Inputs(
        [
            {"N": n, "channels": c, "layout": name, **shared}
            for n in sizes
            for c in channels
            for name in layouts
        ]
    )
    paths = [Path(os.path.abspath(os.path.expanduser(cloud["path"]))) for cloud in section["clouds"]]
    for cloud, path, name in zip(section["clouds"], paths, distinct_names(paths), strict=True):
        size = cloud["voxel_size"] or section["voxel_size"]
        found = _survey(path, size, cloud.get("bin_format") or section.get("bin_format"), hashes)
        if found["fault"]:
            _warn_once(f"{path}: {found['fault']}. As it is, it makes {found['voxels']:,} voxels.")
        inputs.files[str(path)] = hashes.get(path)
        own = {
            "layout": f"{name}@{size:.12g}",
            **shared,
            "cloud": inputs.files[str(path)],
            "voxel_size": size,
        }
        own |= {"bin_format": found["bin_format"]} if found["bin_format"] else {}
        inputs.notes |= {own["layout"]: found["note"]} if found["note"] else {}
        fresh = [{"N": found["voxels"], "channels": c, **own} for c in channels]
        inputs.params += [params for params in fresh if params not in inputs.params]
    return inputs


_warn_once = functools.cache(warn)  # a suite is planned for each device


def _survey(path: Path, voxel_size: float, stated: str | None, hashes: FileMemo) -> Json:
    """Remembered, so that a run with nothing to do reads no cloud. KITTI's `bin_format` is left out."""

    def survey(file: Path) -> Json:
        form, note = bin_format_of(file, BinFormat.parse(stated) if stated else None)
        cloud = load_cloud(file, voxel_size, form)
        unusual = None if form in (None, KITTI) else str(form)
        return {"voxels": len(cloud.coords), "fault": cloud.fault, "bin_format": unusual, "note": note}

    here = Path(__file__).parent
    readers = [here / "clouds.py", here / "scale.py", *sorted(here.glob("readers/*.py"))]
    survey.__name__ = f"cloud-{digest([path.suffix, voxel_size, stated, *map(hashes.get, readers)])}"
    return hashes.get(path, survey)


def _columns(entry: CatalogueCase, params: Json, mode: str, dtypes: Json, notes: Json) -> Json:
    return {
        "mode": mode,
        "layout": params["layout"],
        "n": params["N"],
        "channels": params["channels"],
        "dtype": dtypes[params["dtype"]],
        "unit": entry.units[0],
        **({BY_LAYER: True} if entry.group == "unet" else {}),
        **{key: params[key] for key in ("shuffle", "batches", "bin_format") if key in params},
        **({"note": notes[params["layout"]]} if params["layout"] in notes else {}),
    }


LAYERS, BY_LAYER = "sparse_layers", "by_layer"
_PLOTS = ("throughput", "cold_hot", "backends")
SUITE = Suite(
    name="sparse",
    subjects=subjects,
    section=SECTION,
    columns=(
        *("group", "mode", "backend", "layout", "n", "channels", "dtype", "dataflow", "unit"),
        *("n_in", "n_out", "elements", "points", "edges", "kernel_volume", "avg_neighbors"),
        *("elements_per_s", "n_in_per_s", "points_per_s", "edges_per_s", "flops", "bytes"),
    ),
    plots=(
        *(Derived(f"sparse_{name}", f"steadybench.sparse.plots:{name}") for name in _PLOTS),
        Derived(LAYERS, "steadybench.sparse.layers:plot", (LAYERS,)),
    ),
    tables=(Derived(LAYERS, "steadybench.sparse.layers:table", only_with=BY_LAYER),),
    naming=("backend", "dtype"),
    parameters=("mode", "layout", "n", "channels"),
    answers=("steadybench.sparse.answers:answers",),
    export="steadybench.sparse.export:export",
    backends="backends",
    rank=20,
)
