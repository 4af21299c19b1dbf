"""`hf:ORG/NAME`: a model from the Hugging Face Hub, fetched once."""

from __future__ import annotations

import re
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.models.source import SHARD_INDEX, SINGLE_FILE, shard_names, shards

PREFIX = "hf:"
_REFERENCE = re.compile(r"(?P<repo>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>[\w./-]+))?")


def is_hub_name(entry: str) -> bool:
    return entry[: len(PREFIX)].lower() == PREFIX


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

    config = try_to_load_from_cache(repo, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    try:
        return folder if (folder / SINGLE_FILE).is_file() or shards(folder / SHARD_INDEX) else None
    except BenchmarkError:
        return None  # an interrupted download


def _download(repo: str, revision: str | None) -> Path:
    """Only the config and the safetensors: no pickles, no code and no second copy of the weights."""
    from huggingface_hub import snapshot_download

    def get(names: list[str]) -> Path:
        return Path(snapshot_download(repo, revision=revision, allow_patterns=names))

    folder = get(["config.json", SINGLE_FILE, SHARD_INDEX])
    if (folder / SINGLE_FILE).is_file():
        return folder
    if not (folder / SHARD_INDEX).is_file():
        raise BenchmarkError(
            f"{PREFIX}{repo}: it has no {SINGLE_FILE}, and other formats are never opened. "
            "Choose a copy of the model in safetensors."
        )
    return get(shard_names(folder / SHARD_INDEX))
