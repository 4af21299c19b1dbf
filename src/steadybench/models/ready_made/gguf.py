"""The format `gguf`: one file, or a series of numbered parts."""

from __future__ import annotations

import os
import re
from pathlib import Path

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.models.readers.gguf_header import GgufHeader, read_gguf_header
from steadybench.models.ready_made.common import source_of
from steadybench.plugin.kinds import Format, Source

SUFFIX = ".gguf"
_PART = re.compile(r"(?P<stem>.*-)(?P<number>\d{5})(?P<rest>-of-(?P<count>\d{5})\.gguf)", re.I | re.S)
_PROJECTOR = "a projector for images or sound (mmproj)"
# By `general.type` or `general.architecture`.
_NO_MODELS = {"adapter": "an adapter", "imatrix": "an importance matrix", "controlvector": "a control vector"}
_NO_MODELS |= dict.fromkeys(("mmproj", "clip", "clip-vision"), _PROJECTOR)


def series(name: str) -> list[str]:
    """The names of all parts of the model that has a file of this name."""
    part = _PART.fullmatch(name)
    if not (part and 0 < int(part["number"]) <= int(part["count"])):
        return [name]
    return [f"{part['stem']}{number + 1:05}{part['rest']}" for number in range(int(part["count"]))]


def _source(path: Path) -> Source:
    paths, headers = [path.with_name(name) for name in series(path.name)], []
    for each in paths:  # in order, so that every part gives the same error
        if not os.path.isfile(each):
            raise BenchmarkError(
                f"{each}: this part of a split GGUF is missing. Download all {len(paths)} parts."
            )
        headers.append(header := read_gguf_header(each))
        place = header.metadata.get("split.no", 0), header.metadata.get("split.count") or 1
        if place != (len(headers) - 1, len(paths)):
            raise _misnamed(each, *place)
    _require_model(paths[0], headers)
    return source_of(FORMAT.name, paths)


def _misnamed(path: Path, index: object, count: object) -> BenchmarkError:
    if not (isinstance(index, int) and isinstance(count, int) and count > 1):
        return BenchmarkError(f"{path}: it is named as a part of a split GGUF, and is not one. Rename it.")
    return BenchmarkError(
        f"{path}: it is part {index + 1} of {count} of a split GGUF. Put all parts in one folder, "
        f"and name this one NAME-{index + 1:05}-of-{count:05}.gguf."
    )


def _require_model(path: Path, headers: list[GgufHeader]) -> None:
    metadata, count = headers[0].metadata, sum(len(header.tensors) for header in headers)
    kinds = [metadata.get(key) for key in ("general.type", "general.architecture")]
    other = next((_NO_MODELS[kind] for kind in kinds if kind in _NO_MODELS), None)
    if other or not count or not kinds[1]:
        holds = other or ("weights without a `general.architecture`" if count else "no weights")
        raise Unsupported(f"{path}: this GGUF is no model: it holds {holds}. Give the GGUF of a whole model.")
    if len(headers) > 1 and count != metadata.get("split.tensors.count", count):
        raise BenchmarkError(f"{path}: its parts are not of one split GGUF. Download them all again.")


FORMAT = Format("gguf", lambda folder, files: None, f"*{SUFFIX}", inspect_file=_source, suffixes=(SUFFIX,))
