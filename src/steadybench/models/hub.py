"""`hf:ORG/NAME`: a model from the Hugging Face Hub, fetched once."""

from __future__ import annotations

from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.models import hub_exports
from steadybench.models.hub_names import PREFIX, TOKENIZER_FILES, Reference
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


def is_hub_name(entry: str) -> bool:
    return entry[: len(PREFIX)].lower() == PREFIX


def is_well_formed(entry: str) -> bool:
    """As the name of a whole repository."""
    return bool((reference := Reference.parse(entry)) and not reference.path)


def parts_of(name: str) -> tuple[str, ...]:
    """From which a checkpoint's name is made."""
    return tuple(name[len(PREFIX) :].strip().strip("/").split("/"))


def fetch(entry: str, exports: bool = False) -> Path:
    """The model's folder or file in the Hub's cache. The Hub is contacted only if it is not all there.

    With `exports`, a folder without safetensors gives its ONNX or OpenVINO model, if it has just one.
    """
    reference = Reference.parse(entry)
    if reference is None:
        raise BenchmarkError(
            f"{entry}: not the name of a model. Write hf:ORG/NAME or hf:ORG/NAME/FILE.gguf, "
            "with @REVISION after it if you want one."
        )
    try:
        if reference.is_file:
            return hub_exports.fetch_file(reference)
        cached = _cached(reference) or (exports and hub_exports.chosen_before(reference))
        return cached or _download(reference, exports)
    except BenchmarkError:
        raise
    except Exception as error:  # the client's errors share no base class across its releases
        if exports and (at_hand := hub_exports.at_hand(reference)):
            return at_hand
        cause = " ".join(str(error).split())[:300]
        raise BenchmarkError(
            f"{entry}: could not be downloaded ({cause}). Check the name, the network and your access to it, "
            "or give the path of a folder that holds the model."
        ) from error


def _cached(reference: Reference) -> Path | None:
    for name in ("config.json", ADAPTER_CONFIG):
        if (config := reference.cached(reference.below(name))) and _is_whole(config.parent):
            return config.parent
    return None


def _is_whole(folder: Path) -> bool:
    files = entries(folder)
    try:
        return {ADAPTER_CONFIG, ADAPTER_FILE} <= files.keys() or bool(safetensors_of(folder, files))
    except BenchmarkError:
        return False  # an interrupted download


def _download(reference: Reference, exports: bool) -> Path:
    """Only the config, the tokenizer and the weights: no pickles, no code and no second copy of the weights."""

    def get(*names: str) -> Path:
        return reference.download(map(reference.below, names)) / reference.path

    small = ("config.json", ADAPTER_CONFIG, SHARD_INDEX, *QUANTISATION_FILES, *TOKENIZER_FILES)
    folder = get(*small, SINGLE_FILE, ADAPTER_FILE)
    if not (folder / SINGLE_FILE).is_file() and (folder / SHARD_INDEX).is_file():
        folder = get(*shard_names(folder / SHARD_INDEX))
    if folder.is_dir() and _is_whole(folder):
        return folder
    # A download that cannot reach the Hub falls back on the cache in silence. This raises instead.
    start = reference.below("")
    names = [name.removeprefix(start) for name in reference.listing() if name.startswith(start)]
    if weights := unindexed(str(reference), [name for name in names if "/" not in name]):
        return get(*weights)
    if offered := hub_exports.models(map(reference.below, names)):
        return hub_exports.choose(reference, offered, exports)
    if reference.path and not names:
        raise BenchmarkError(
            f"{reference}: the repository has no such folder. Name a folder, or a .gguf, .onnx or .xml file."
        )
    raise BenchmarkError(
        f"{reference}: it has no {SINGLE_FILE}. "
        + (why_unread(names) or "Choose a copy of the model in safetensors.")
    )
