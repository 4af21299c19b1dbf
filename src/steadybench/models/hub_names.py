"""What follows `hf:`, and the three things that are asked of the Hub's client about it."""

from __future__ import annotations

import glob
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

PREFIX = "hf:"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
FILE_SUFFIXES = (".gguf", ".onnx", ".xml")
_REPO = r"(?P<repo>[\w.-]+(?:/[\w.-]+)?)"
_FILE = rf"[^@]*(?i:{'|'.join(map(re.escape, FILE_SUFFIXES))})"
# The Hub's own paths have the revision before the file.
_SPELLINGS = (
    re.compile(rf"{_REPO}@(?P<revision>(?:refs/\w+/)?[\w.-]+)/(?P<path>{_FILE})"),
    re.compile(rf"{_REPO}(?:/(?P<path>[^@]+))?(?:@(?P<revision>[\w./-]+))?"),
)


def _is_news(record: logging.LogRecord) -> bool:
    """Files are asked for in case they exist, and our own message says what a repository lacks."""
    return not record.getMessage().startswith("No files matched")


@dataclass(frozen=True)
class Reference:
    repo: str
    revision: str | None
    path: str  # of a file or a folder in it, or empty

    @staticmethod
    def parse(entry: str) -> Reference | None:
        text = entry[len(PREFIX) :].strip().removeprefix("//").removesuffix("/")
        match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
        if not (match and text.isprintable()) or (
            match["path"] and {"", ".", ".."} & {*match["path"].split("/")}
        ):
            return None
        return Reference(match["repo"], match["revision"], match["path"] or "")

    def __str__(self) -> str:
        return (
            f"{PREFIX}{self.repo}"
            + f"/{self.path}" * bool(self.path)
            + f"@{self.revision}" * bool(self.revision)
        )

    @property
    def is_file(self) -> bool:
        return self.path.lower().endswith(FILE_SUFFIXES)

    def below(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    def cached(self, name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.repo, name, revision=self.revision)
        return Path(path) if isinstance(path, str) else None

    def listing(self) -> list[str]:
        from huggingface_hub import list_repo_files

        return list_repo_files(self.repo, revision=self.revision)

    def download(self, names: Iterable[str]) -> Path:
        """Those of them that exist. Returns the top folder."""
        from huggingface_hub import snapshot_download

        logging.getLogger(snapshot_download.__module__).addFilter(_is_news)
        patterns = list(map(glob.escape, names))
        return Path(snapshot_download(self.repo, revision=self.revision, allow_patterns=patterns))
