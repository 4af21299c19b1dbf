"""The format `openvino`: a graph in XML, and a .bin of the same name with its weights, which is no pickle."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO
from xml.parsers import expat

from steadybench.errors import BenchmarkError
from steadybench.models.readers.header import Damaged, header_reader
from steadybench.models.ready_made.common import require_tokens, require_weights, source_of
from steadybench.plugin.kinds import Format, Source

GRAPH, WEIGHTS = "openvino_model.xml", "openvino_model.bin"
MAX_GRAPH_BYTES = 200_000_000  # a model of 80 blocks has about 10 MB
_KIND = "OpenVINO"


@dataclass
class _Graph:
    inputs: list[str] = field(default_factory=list)
    weight_bytes: int = 0
    layer: str = ""  # the type of the one that is being read

    def element(self, tag: str, values: dict[str, str]) -> None:
        if tag == "layer":
            self.layer = values.get("type", "")
            self.inputs += [values.get("name", "")] * (self.layer == "Parameter")
        elif (tag, self.layer) == ("port", "Parameter"):
            self.inputs += filter(None, values.get("names", "").split(","))
        elif (tag, self.layer) == ("data", "Const"):
            end = int(values.get("offset", 0)) + int(values.get("size", 0))
            self.weight_bytes = max(self.weight_bytes, end)


def _parse(file: BinaryIO, size: int) -> _Graph:
    if size > MAX_GRAPH_BYTES:
        raise Damaged(f"it is over the limit of {MAX_GRAPH_BYTES:,} bytes")
    graph, parser = _Graph(), expat.ParserCreate()
    parser.StartElementHandler = graph.element
    try:
        parser.ParseFile(file)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise Damaged(f"it is truncated or damaged ({error!s:.100})") from None
    return graph


_read_graph = header_reader(_KIND, _parse)


def _source(path: Path) -> Source:
    if not os.path.isfile(path):
        raise BenchmarkError(
            f"{path}: this file is missing, and its .bin is of no use without it. Restore it."
        )
    graph = _read_graph(path)
    require_tokens(path, list(dict.fromkeys(graph.inputs)))
    weights = require_weights(path, path.with_suffix(".bin"), graph.weight_bytes, _KIND)
    return source_of(FORMAT.name, [path, weights])


def _inspect(folder: Path, files: Mapping[str, Path]) -> Source | None:
    return _source(files.get(GRAPH, folder / GRAPH)) if GRAPH in files or WEIGHTS in files else None


def _begins_as_graph(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b"<net " in file.read(256)
    except OSError:
        return False


def _inspect_file(path: Path) -> Source | None:
    name = path.name.lower()
    graph = path if name.endswith(".xml") else path.with_suffix(".xml")
    has_both = os.path.isfile(graph) and os.path.lexists(path.with_suffix(".bin"))
    return _source(graph) if name.startswith("openvino_") or (has_both and _begins_as_graph(graph)) else None


FORMAT = Format(
    "openvino", _inspect, f"{GRAPH}, {WEIGHTS}", inspect_file=_inspect_file, suffixes=(".xml", ".bin")
)
