"""Which files hold a checkpoint's tokenizer. Planning calls this, so it builds none."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from steadybench.errors import BenchmarkError, Unsupported, warn
from steadybench.files.text import read_json
from steadybench.models.quality import DANTINOX, FAST, GGUF, HUGGINGFACE, OLDER, T5
from steadybench.models.search import Found
from steadybench.models.weight_files import entries

_VOCABULARIES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "vocab.json", "vocab.txt")
_BESIDE = ("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_TRAINERS_STEP = re.compile(r"checkpoint-\d+")
HUB_WAIT_S = 3


class TokenizerFinder:
    def __init__(self) -> None:
        self._hub_answers = True

    def find(self, found: Found) -> tuple[str, list[Path]]:
        """Its kind and its files. Unsupported if it has none."""
        assert found.source is not None
        if found.source.format == GGUF:
            return GGUF, [found.source.weight_files[0]]
        folders = list(dict.fromkeys(_folders(found)))
        for folder in folders:
            if not _files(folder) and (place := _in_hub_cache(folder)):
                self._fetch(*place)
            if files := _files(folder):
                if found.source.format == DANTINOX:
                    return self._of_run(files[0])
                return HUGGINGFACE if files[0].name.lower() == FAST else OLDER, files
        raise Unsupported(f"{folders[0]}: it has no tokenizer. Put the model's {FAST} in that folder.")

    def _of_run(self, path: Path) -> tuple[str, list[Path]]:
        """A run that used T5's tokenizer only names it."""
        saved = read_json(path)
        if not (isinstance(saved, dict) and "type" in saved):
            return HUGGINGFACE, [path]
        if saved["type"] != T5:
            return DANTINOX, [path]
        from huggingface_hub import try_to_load_from_cache

        name = str(saved.get("model_name", "t5-base"))
        with contextlib.suppress(ValueError):  # not a name on the Hub
            if try_to_load_from_cache(name, FAST) is None:
                self._fetch(name)
            if isinstance(cached := try_to_load_from_cache(name, FAST), str):
                return T5, [Path(cached)]
        raise Unsupported(
            f"{path}: it names the tokenizer of {name:.100}, which could not be downloaded. "
            f"Put that model's {FAST} in its place."
        )

    def _fetch(self, repo: str, revision: str | None = None, cache: Path | None = None) -> None:
        """The cache also remembers which files a model lacks, so none is asked for twice."""
        import huggingface_hub as hub
        from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

        def get(name: str) -> bool:
            known = hub.try_to_load_from_cache(repo, name, cache, revision)
            if known is not None or not self._hub_answers:
                return isinstance(known, str)
            with contextlib.suppress(EntryNotFoundError):
                # A download tries again and again without a network. This gives up at once.
                hub.get_hf_file_metadata(hub.hf_hub_url(repo, name, revision=revision), timeout=HUB_WAIT_S)
            with contextlib.suppress(EntryNotFoundError):
                return bool(hub.hf_hub_download(repo, name, revision=revision, cache_dir=cache))
            return False

        try:
            if not get(FAST):
                for name in (*_BESIDE, *_VOCABULARIES):  # so that a broken download leaves no vocabulary
                    get(name)
        except Exception as error:  # the client's errors share no base class across its releases
            self._hub_answers = isinstance(error, HfHubHTTPError)
            warn(f"the tokenizer of {repo} could not be downloaded ({' '.join(str(error).split()):.200}).")


def _folders(found: Found) -> Iterator[Path]:
    """An adapter's own comes before its base's."""
    source = found.source
    assert source is not None
    own = found.folder if found.folder.is_dir() else found.folder.parent
    yield own
    if _TRAINERS_STEP.fullmatch(own.name):
        yield own.parent
    yield source.config_path.parent
    if source.format in ("onnx", "openvino"):
        beside = source.weight_files[0].parent
        yield beside
        if not (beside.parent.name == "snapshots" and _in_hub_cache(beside)):
            yield beside.parent


def _files(folder: Path) -> list[Path]:
    try:
        files = entries(folder)
    except BenchmarkError:
        return []
    if FAST in files:
        return [files[FAST]]
    if files.keys().isdisjoint(_VOCABULARIES):
        return []
    return [files[name] for name in (*_VOCABULARIES, *_BESIDE, "config.json") if name in files]


def _in_hub_cache(folder: Path) -> tuple[str, str, Path] | None:
    """The model's name, its commit, and the cache."""
    model = folder.parent.parent
    if folder.parent.name != "snapshots" or not model.name.startswith("models--"):
        return None
    return "/".join(model.name.split("--")[1:]), folder.name, model.parent
