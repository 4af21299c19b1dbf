"""GGUF, ONNX and OpenVINO models on the Hub: one model's files, out of the many that a repository may have."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.models.hub_names import TOKENIZER_FILES, Reference
from steadybench.models.ready_made import gguf, onnx, openvino
from steadybench.models.weight_files import some

MOST_LISTED = 40
_NO_MODELS = ("mmproj", "imatrix", "tokenizer")


def models(names: Iterable[str]) -> list[str]:
    """Of a repository's files, one for each model, as far as their names tell."""
    found = set()
    for name in names:
        base = PurePosixPath(name).name.lower()
        is_graph = base.endswith(onnx.SUFFIX) or (base.startswith("openvino") and base.endswith(".xml"))
        if (is_graph or base.endswith(gguf.SUFFIX)) and not any(word in base for word in _NO_MODELS):
            found.add(gguf.series(name)[0])
    return sorted(found)


def _parts(name: str) -> list[str]:
    """The model's files, as far as the name of one tells."""
    return [name, f"{name[: -len('.xml')]}.bin"] if name.lower().endswith(".xml") else gguf.series(name)


def _data(name: str, path: Path) -> list[str]:
    """The files that only an ONNX graph itself names."""
    with contextlib.suppress(BenchmarkError):  # a damaged graph gets its row later
        if name.lower().endswith(onnx.SUFFIX):
            return [str(PurePosixPath(name).parent / each) for each in onnx.external_files(path)]
    return []


def _cached(reference: Reference) -> Path | None:
    path = reference.cached(reference.path)
    needed = [*_parts(reference.path), *_data(reference.path, path)] if path else []
    return path if all(map(reference.cached, needed)) else None


def fetch_file(reference: Reference) -> Path:
    if path := _cached(reference):
        return path
    name, names = reference.path, reference.listing()
    if name not in names:
        offered = models(names)
        fix = (
            f"It has {some(offered, MOST_LISTED)}." if offered else "It has no GGUF, ONNX or OpenVINO model."
        )
        raise BenchmarkError(f"{reference}: the repository has no such file. {fix}")
    _require(reference, _parts(name), names)
    if not name.lower().endswith(gguf.SUFFIX):  # first, so that a whole model means a whole download
        folder = PurePosixPath(name).parent
        small = ("config.json", onnx.GENAI_CONFIG, *TOKENIZER_FILES)
        if beside := {str(place / each) for place in (folder, folder.parent) for each in small} & set(names):
            reference.download(sorted(beside))
    path = reference.download(_parts(name)) / name
    if data := _data(name, path):
        _require(reference, data, names)
        path = reference.download(data) / name
    return path


def _require(reference: Reference, needed: Sequence[str], names: Sequence[str]) -> None:
    if missing := sorted(set(needed) - set(names)):
        raise BenchmarkError(
            f"{reference}: the repository lacks its part {some(missing)}. Choose another copy."
        )


def _graph_of(folder: str, offered: Sequence[str]) -> str | None:
    """The model that a folder stands for. A GGUF is always named, since its name says how it is quantised."""
    own = [name for name in offered if name.rpartition("/")[0] == folder]
    graphs = [name for name in own or offered if not name.lower().endswith(gguf.SUFFIX)]
    return graphs[0] if len(graphs) == 1 else None


def choose(reference: Reference, offered: Sequence[str], allowed: bool) -> Path:
    """For a folder without safetensors. Its models may come to hundreds of GB, so several are only listed."""
    if not (allowed and (name := _graph_of(reference.path, offered))):
        fix = (
            f"Name one of its files, as in {replace(reference, path=offered[0])}. It has"
            if allowed
            else "It has only"
        )
        raise BenchmarkError(f"{reference}: it has no safetensors. {fix} {some(offered, MOST_LISTED)}.")
    path = fetch_file(replace(reference, path=name))
    with contextlib.suppress(OSError, BenchmarkError):
        write_atomically(_memo(reference), name)
    return path


def _memo(reference: Reference) -> Path:
    """The cache alone cannot show that a repository has no safetensors, which would come first."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "steadybench", "chosen", digest(str(reference)))


def chosen_before(reference: Reference) -> Path | None:
    try:
        name = _memo(reference).read_text("utf-8")
    except (OSError, ValueError):
        return None
    return _cached(replace(reference, path=name))


def at_hand(reference: Reference) -> Path | None:
    """Without the Hub: the model of a folder that something else put in the cache."""
    with contextlib.suppress(Exception):  # as for the download, whose failure is the one to report
        for marker in (openvino.GRAPH, onnx.GENAI_CONFIG, "config.json"):
            if path := reference.cached(reference.below(marker)):
                name = _graph_of(reference.path, models(map(reference.below, os.listdir(path.parent))))
                return _cached(replace(reference, path=name)) if name else None
    return None
