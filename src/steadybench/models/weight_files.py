"""Which files of a folder hold weights, and why some kinds are not read."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.models.configs import read_object

SINGLE_FILE, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_FILE = "adapter_config.json", "adapter_model.safetensors"
# In DantinoX's own order of preference.
RUN_WEIGHTS = (
    "checkpoint_best.msgpack",
    "checkpoint_latest.msgpack",
    "best_model_weights.msgpack",
    "model_weights.msgpack",
)
_SHARD = re.compile(r"(?P<stem>.*?)(?P<number>\d{1,6})-of-(?P<count>\d{1,6})\.safetensors", re.IGNORECASE)
_SAVE = "Save the model as safetensors, with its config.json."
_CAUSES = {
    "pt pth bin ckpt pkl pickle pth.tar": f"a pickle or raw dump is never opened, as it can run code. {_SAVE} "
    "For a model class of your own, give an `adapter` that loads it (bench's --adapter).",
    "gguf onnx": "such a file is a checkpoint by itself. Name it to time it.",
    "ggml llamafile": "this format is not read. Give the model as a .gguf file.",
    "ort": "this format is not read. Give the .onnx file that it was made from.",
    "h5 keras tflite pb mlmodel nemo distcp engine pte pt2 pdparams": f"this format is not read. {_SAVE}",
    "safetensors safetensors.index.json": "safetensors are read only from a model's own folder, beside a "
    "config.json that has a `model_type`. Give such a folder.",
    "msgpack": f"msgpack is read only as DantinoX's {' or '.join(RUN_WEIGHTS)}, beside its config.yaml.",
}
_BY_SUFFIX = {f".{suffix}": cause for suffixes, cause in _CAUSES.items() for suffix in suffixes.split()}
_BY_SUFFIX |= dict.fromkeys(("_checkpoint_metadata", ".ckpt.index"), f"this format is not read. {_SAVE}")
_SUFFIXES = tuple(_BY_SUFFIX)
# What trainers and loggers keep in files of the same kinds.
_NOT_WEIGHTS = re.compile(
    r"((optim(izer)?|scheduler|scaler|rng_state|random_states|training|args|tokenizer|vocab|meta|train|"
    r"val(id|idation)?|test|eval|data(set)?|tokens|ids|cache|metrics|history|loss(es)?|logs?|stats|results|"
    r"pred(iction)?s)[\d_-]*)+\.(pth?|bin|h5|safetensors|msgpack)|events\.out\.tfevents\..*"
)
# Files of these kinds hold anything, so only their name makes them a model.
_OF_ANY_USE, _MODEL_WORDS = (
    (".pkl", ".pickle", ".pb"),
    re.compile("model|weight|param|checkpoint|ckpt|graph|best"),
)


def looks_like_weights(name: str) -> bool:
    name = name.lower()
    if name.endswith(_OF_ANY_USE) and not _MODEL_WORDS.search(name):
        return False
    return name.endswith(_SUFFIXES) and not (name.startswith(".") or _NOT_WEIGHTS.fullmatch(name))


def has_own_weights(names: Iterable[str]) -> bool:
    """Whether a folder has weights as they were trained, beside which those for other engines are copies."""
    own = (".safetensors", SHARD_INDEX, *RUN_WEIGHTS)
    return any(name.lower().endswith(own) and looks_like_weights(name) for name in names)


def some(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def why_unread(names: Iterable[str]) -> str | None:
    """For the files of a folder that no format took weights from. None if there are no weights among them."""
    by_cause = defaultdict(list)
    for name in sorted(filter(looks_like_weights, names)):
        by_cause[next(text for end, text in _BY_SUFFIX.items() if name.lower().endswith(end))].append(name)
    return " ".join(f"{some(alike)}: {cause}" for cause, alike in by_cause.items()) or None


def safetensors_of(folder: Path, files: Mapping[str, Path]) -> tuple[Path, ...]:
    """The files of a folder's one model; none if it has no safetensors."""
    if SINGLE_FILE in files:
        return (files[SINGLE_FILE],)
    if SHARD_INDEX in files:
        return shards(files[SHARD_INDEX])
    return tuple(folder / name for name in unindexed(folder, [path.name for path in files.values()]))


def unindexed(where: Path | str, names: Iterable[str]) -> list[str]:
    """A lone file of any name, or a whole series of numbered shards."""
    series = defaultdict(list)
    for name in sorted(filter(looks_like_weights, names)):
        if name.lower().endswith(".safetensors") and name.lower() != ADAPTER_FILE:
            shard = _SHARD.fullmatch(name)
            series[(shard["stem"], shard["count"]) if shard else name].append(name)
    if len(series) > 1:
        raise BenchmarkError(
            f"{where}: it has several sets of weights ({some([each[0] for each in series.values()])}) and no "
            f"{SHARD_INDEX}. Keep one set, or name it {SINGLE_FILE}."
        )
    found = next(iter(series.values()), [])
    if found and (first := _SHARD.fullmatch(found[0])):
        start = min(int(first["number"]), 1)
        for number in range(start, start + int(first["count"])):
            name = f"{first['stem']}{number:0{len(first['number'])}}{found[0][first.end('number') :]}"
            if name not in found:
                raise _missing_shard(f"{where}/{name}")
    return found


def shard_names(index_path: Path) -> list[str]:
    names = read_object(index_path).get("weight_map")
    if not (isinstance(names, dict) and names and all(isinstance(name, str) for name in names.values())):
        raise BenchmarkError(f"{index_path}: it has no `weight_map` of file names. Download it again.")
    for name in set(names.values()):
        if Path(name).name != name or not name.endswith(".safetensors") or not name.isprintable():
            raise BenchmarkError(
                f"{index_path}: the shard {name!r:.200} is not a .safetensors file in this folder. "
                "Download it again."
            )
    return sorted(set(names.values()))


def shards(index_path: Path) -> tuple[Path, ...]:
    paths = tuple(index_path.parent / name for name in shard_names(index_path))
    for path in paths:
        if not os.path.isfile(path):
            raise _missing_shard(path)
    return paths


def _missing_shard(path: Path | str) -> BenchmarkError:
    return BenchmarkError(f"{path}: this shard is missing. Download the model again.")


def entries(folder: Path) -> dict[str, Path]:
    """By lower-case name."""
    try:
        return {name.lower(): folder / name for name in sorted(os.listdir(folder))}
    except OSError as error:
        raise BenchmarkError(
            f"{folder}: cannot be read ({error.strerror}). Check its permissions."
        ) from error
