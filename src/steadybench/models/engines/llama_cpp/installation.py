"""What is installed of llama.cpp, without loading it. Planning imports this."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path

from steadybench.files.hashing import digest, file_digest
from steadybench.models.engines.installed import tools_folder

PACKAGE = "llama-cpp-python"
FILE = "model.gguf"  # in a converted folder
CONVERTER, VERSION_FILE = "converter", "version"
_HASHED_BYTES = 2**25  # a CUDA back end is hundreds of MB, and its size has to do


def converter_folder() -> Path:
    return tools_folder("llama.cpp") / CONVERTER


def converter_version(folder: Path | None = None) -> str | None:
    try:
        return ((folder or converter_folder()) / VERSION_FILE).read_text().strip()
    except (OSError, ValueError):
        return None


def _libraries() -> list[Path]:
    """Those that the package would load."""
    spec = find_spec("llama_cpp")
    if spec is None or spec.origin is None:
        return []
    folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(spec.origin).with_name("lib"))
    found = (path for name in ("libggml*", "libllama.*") for path in folder.glob(name))
    return sorted(path for path in found if path.suffix in (".so", ".dylib") and path.is_file())


def build_digest() -> str | None:
    """One version is fast or slow by how it was compiled."""
    sizes = {path: path.stat().st_size for path in _libraries()}
    parts = {path.name: size if size > _HASHED_BYTES else file_digest(path) for path, size in sizes.items()}
    return digest(parts) if parts else None


def lacks_cuda() -> bool:
    names = [path.stem for path in _libraries()]
    return "libggml-cpu" in names and "libggml-cuda" not in names
