"""The `sparse` section of the config, which the command's flags fill in too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steadybench.files.settings import (
    Schema,
    Setting,
    boolean,
    choice,
    integer,
    list_of,
    parse_section,
    positive_number,
    text,
)
from steadybench.measure.case import MODES, Sampling
from steadybench.plugin.kinds import Backend
from steadybench.plugin.registry import named
from steadybench.sparse.catalogue import GROUPS
from steadybench.sparse.layouts import LAYOUTS, MAX_VOXELS
from steadybench.sparse.readers.raw import BinFormat

# Far above real use, so that a slip of the keyboard is refused and not run.
MAX_CHANNELS = 4096
MAX_BATCHES = 4096
MAX_ROUNDS = 100


@dataclass(frozen=True)
class Preset:
    sizes: tuple[int, ...]
    channels: tuple[int, ...]
    layouts: tuple[str, ...]
    rounds: int | None  # None: the config's
    sampling: Sampling


# The smoke preset has some 600 points and is part of the default run, so each gets little time.
_BRIEF = Sampling(budget_s=0.05, min_samples=3, min_time_s=0.01, max_samples=20, warmup_s=0.01)
PRESETS = {
    "smoke": Preset((8192,), (16,), ("isolated", "line", "plane", "block2", "grid"), 1, _BRIEF),
    "standard": Preset(
        (65536, 262144), (16, 32), ("isolated", "line", "plane", "block3", "grid"), None, Sampling()
    ),
    "full": Preset((65536, 262144, 600000), (16, 32, 64), tuple(LAYOUTS), None, Sampling()),
}


def _bin_format(value: Any) -> str:
    return str(BinFormat.parse(value))


_backend_name = named(Backend, [("torch-lattice", "torch_lattice")])
_BACKEND: Schema = {
    "name": Setting(None, _backend_name, "the library"),
    "python": Setting(None, text, "the interpreter that has it"),
}
_CLOUD: Schema = {
    "path": Setting(None, text, "a PLY, PCD, LAS, LAZ, NPY, .bin or text file"),
    "voxel_size": Setting(None, positive_number, "a cell's edge, in the file's unit"),
    "bin_format": Setting(None, _bin_format, "a .bin's floats a point and their type, such as 5xfloat32"),
}


def _record(value: Any, schema: Schema, key: str) -> dict[str, Any]:
    """A mapping, or a lone value that stands for its first key."""
    first = next(iter(schema))
    parsed = parse_section(value if isinstance(value, Mapping) else {first: value}, schema, f"sparse.{key}.")
    if parsed[first] is None:
        raise ValueError(f"{value!r} has no `{first}`")
    return parsed


def _backends(value: Any) -> list[dict[str, Any]]:
    backends = list_of(lambda item: _record(item, _BACKEND, "backends"), split=True)(value)
    if len({backend["name"] for backend in backends}) < len(backends):
        raise ValueError("a back end is listed with two interpreters; keep one")
    return list(backends)


def _many(item: Any) -> Any:
    return list_of(item, split=True)


SECTION: Schema = {
    "preset": Setting("smoke", choice(*PRESETS), "smoke, standard or full: the sizes, channels and layouts"),
    "backends": Setting(
        [{"name": "builtin", "python": None}], _backends, "builtin, spconv, torch_lattice, or {name, python}"
    ),
    "rounds": Setting(None, integer(1, MAX_ROUNDS), "default: 1 for smoke, otherwise the top-level `rounds`"),
    "groups": Setting(list(GROUPS), _many(choice(*GROUPS)), "the groups of cases"),
    "case_filter": Setting(None, _many(text), "only the cases whose name contains one of these"),
    "modes": Setting(list(MODES), _many(choice(*MODES)), "the modes to time, where a case has them"),
    "sizes": Setting(None, _many(integer(1, MAX_VOXELS)), "voxel counts, in place of the preset's"),
    "channels": Setting(
        None,
        list_of(integer(1, MAX_CHANNELS), split=True, seldom_over=1000),
        "channel counts, in place of the preset's",
    ),
    "layouts": Setting(None, _many(choice(*LAYOUTS)), f"in place of the preset's: {', '.join(LAYOUTS)}"),
    "dtype": Setting(
        None,
        choice("fp32", "fp16", aliases={"float32": "fp32", "float16": "fp16", "half": "fp16"}),
        "default: fp32 on a CPU and fp16 on CUDA",
    ),
    "clouds": Setting(
        [],
        list_of(lambda item: _record(item, _CLOUD, "clouds"), allow_empty=True),
        "your own point clouds, each a path or {path, voxel_size, bin_format}",
    ),
    "voxel_size": Setting(0.05, positive_number, "for a cloud that gives none, in the file's unit"),
    "bin_format": Setting(
        None, _bin_format, "for a .bin that gives none, such as 5xfloat32; default: detected"
    ),
    "shuffle": Setting(False, boolean, "put the rows in random order"),
    "batches": Setting(1, integer(1, MAX_BATCHES), "cut the rows into this many batches"),
    "seed": Setting(0, integer(0), "for the features, the weights and the shuffle"),
    "allow_tf32": Setting(True, boolean, "let CUDA multiply fp32 at TF32's precision"),
    "allow_fp16": Setting(True, boolean, "let torch_lattice use its fp16 kernels"),
    "hash_rsv_ratio": Setting(64, integer(2, 4096), "torch_lattice's hash slots for each voxel"),
}
