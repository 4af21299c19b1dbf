"""`hf:ORG/NAME`: a model from the Hugging Face Hub, fetched once."""

from __future__ import annotations

import re
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.models.readers.hf_support import QUANTISATION_FILES
from steadybench.models.weight_files import (
    ADAPTER_CONFIG,
    ADAPTER_FILE,
    SHARD_INDEX,
    SINGLE_FILE,
    entries,
    safetensors_of,
    shard_names,
    unindexed,
    why_unread,
)

PREFIX = "hf:"
_REFERENCE = re.compile(r"(?P<repo>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>[\w./-]+))?")


def is_hub_name(entry: str) -> bool:
    return entry[: len(PREFIX)].lower() == PREFIX


def is_well_formed(entry: str) -> bool:
    return bool(_REFERENCE.fullmatch(entry[len(PREFIX) :].strip()))


def fetch(entry: str) -> Path:
    """The model's folder in the Hub's cache. The Hub is contacted only if it is not all there."""
    match = _REFERENCE.fullmatch(entry[len(PREFIX) :].strip())
    if match is None:
        raise BenchmarkError(f"{entry}: not the name of a model. Write hf:ORG/NAME or hf:ORG/NAME@REVISION.")
    try:
        return _cached(match["repo"], match["revision"]) or _download(match["repo"], match["revision"])
    except BenchmarkError:
        raise
    except Exception as error:  # the client's errors share no base class across its releases
        cause = " ".join(str(error).split())[:300]
        raise BenchmarkError(
            f"{entry}: could not be downloaded ({cause}). Check the name, the network and your access to it, "
            "or give the path of a folder that holds the model."
        ) from error


def _cached(repo: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name in ("config.json", ADAPTER_CONFIG):
        config = try_to_load_from_cache(repo, name, revision=revision)
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
    return None


def _is_whole(folder: Path) -> bool:
    files = entries(folder)
    try:
        return {ADAPTER_CONFIG, ADAPTER_FILE} <= files.keys() or bool(safetensors_of(folder, files))
    except BenchmarkError:
        return False  # an interrupted download


def _download(repo: str, revision: str | None) -> Path:
    """Only the config and the safetensors: no pickles, no code and no second copy of the weights."""
    from huggingface_hub import list_repo_files, snapshot_download

    def get(names: list[str]) -> Path:
        return Path(snapshot_download(repo, revision=revision, allow_patterns=names))

    folder = get(["config.json", SINGLE_FILE, SHARD_INDEX, ADAPTER_CONFIG, ADAPTER_FILE, *QUANTISATION_FILES])
    if not (folder / SINGLE_FILE).is_file() and (folder / SHARD_INDEX).is_file():
        folder = get(shard_names(folder / SHARD_INDEX))
    if folder.is_dir() and _is_whole(folder):
        return folder
    # A download that cannot reach the Hub falls back on the cache in silence. This raises instead.
    names = list_repo_files(repo, revision=revision)
    if weights := unindexed(f"{PREFIX}{repo}", [name for name in names if "/" not in name]):
        return get(weights)
    raise BenchmarkError(
        f"{PREFIX}{repo}: it has no {SINGLE_FILE}. "
        + (why_unread(names) or "Choose a copy of the model in safetensors.")
    )
