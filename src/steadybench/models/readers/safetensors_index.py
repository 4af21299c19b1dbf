"""Index the tensors of a safetensors file without reading them.

The safetensors library maps the file and returns whole tensors, which doubles the peak memory of
a load that casts or fuses them. The format is a length, a JSON header and raw bytes.
"""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import NoReturn

from steadybench.errors import BenchmarkError
from steadybench.models.readers.stored import FLOAT_TYPES, StoredArray, is_shape

MAX_HEADER_BYTES = 32_000_000  # about 250,000 tensors; large shards have a few thousand
_LENGTH_BYTES = 8
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def index_safetensors(path: Path) -> dict[str, StoredArray]:
    size = path.stat().st_size
    with path.open("rb") as file:
        prefix = file.read(_LENGTH_BYTES)
        length = int.from_bytes(prefix, "little")
        if prefix == b"version ":
            _fail(path, "it is a Git LFS pointer (run `git lfs pull`)")
        if _LENGTH_BYTES + length > size:
            _fail(path, f"it is truncated: its header does not fit in its {size} bytes")
        if length > MAX_HEADER_BYTES:
            _fail(path, f"its header is over the limit of {MAX_HEADER_BYTES:,} bytes")
        try:
            header = json.loads(file.read(length))
        except (ValueError, RecursionError):
            header = None
    if not isinstance(header, dict):
        _fail(path, "its header is not a JSON object")
    header.pop("__metadata__", None)
    start = _LENGTH_BYTES + length
    arrays = {name: _array(path, name, entry, start, size) for name, entry in header.items()}
    # Tensors that share bytes would let a small file claim any amount of memory.
    for offset, count in sorted(array.extents[0] for array in arrays.values()):
        if offset < start:
            _fail(path, "two tensors overlap")
        start = offset + count
    return arrays


def _array(path: Path, name: str, entry: object, start: int, size: int) -> StoredArray:
    if not isinstance(entry, dict):
        _fail(path, f"the entry of {name} is damaged")
    shape, span = entry.get("shape", ""), entry.get("data_offsets", "")
    if not (is_shape(shape) and is_shape(span) and len(span) == 2 and span[0] <= span[1]):
        _fail(path, f"the entry of {name} is damaged")
    if start + span[1] > size:
        _fail(path, f"it is truncated: {name} ends at byte {start + span[1]} of {size}")
    stored_as = str(entry.get("dtype"))
    dtype, length = _DTYPES.get(stored_as, stored_as), span[1] - span[0]
    if dtype in FLOAT_TYPES and length != math.prod(shape) * FLOAT_TYPES[dtype].itemsize:
        _fail(path, f"{name} claims shape {shape} but holds {length} bytes")
    return StoredArray(path, name, tuple(shape), dtype, ((start + span[0], length),))


def _fail(path: Path, cause: str) -> NoReturn:
    raise BenchmarkError(f"{path}: not a readable safetensors file: {cause}. Download or save it again.")
