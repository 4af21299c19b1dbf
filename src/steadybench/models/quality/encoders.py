"""Tokenizers, each giving a text's tokens with the bytes that they stand for."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.files.text import read_json, read_text
from steadybench.models import quality as kinds

MAX_TOKENIZER_BYTES = 200_000_000
_MOST_SKIPPED = 8  # bytes that may lie before a GGUF token's spelling


class Token(NamedTuple):
    id: int
    start: int  # these two count the text's UTF-8 bytes. Tokens that share a character may overlap
    end: int
    known: bool = True


class Encoder(Protocol):
    prefix: list[int]  # what it puts before a text by itself, such as BOS
    size: int  # its highest id plus one, apart from tokens that were added later
    changes_text: bool  # whether it has normalised some of what it was given

    def encode(self, text: str) -> list[Token]:
        """With no special token: the spelling of one is text like any other."""


def open_encoder(kind: str, files: Sequence[str]) -> Encoder:
    path = Path(files[0])
    try:
        if kind == kinds.GGUF:
            return Gguf(path)
        if kind == kinds.OLDER:
            return Fast(_converted(path.parent))
        if kind != kinds.DANTINOX:
            return Fast(read_text(path, MAX_TOKENIZER_BYTES), with_prefix=kind != kinds.T5)
        saved = read_json(path)
        if saved["type"] not in ("char", "bpe"):
            raise ValueError(f"its type is {saved['type']!r:.40}, and not char, bpe or t5")
        return Characters(saved["vocab"]) if saved["type"] == "char" else Fast(saved["tokenizer"])
    except ImportError as error:
        package = (error.name or "sentencepiece").partition(".")[0]
        raise SkipCase(
            f"{path}: reading it needs a package: pip install {package}", transient=True
        ) from error
    except (BenchmarkError, SkipCase, MemoryError):
        raise
    except Exception as error:  # `tokenizers` raises plain ones
        raise BenchmarkError(
            f"{path}: not a usable tokenizer ({' '.join(str(error).split()):.200}). Restore the model's own."
        ) from error


def _converted(folder: Path) -> str:
    """Older files, as the tokenizer.json that transformers makes of them."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise SkipCase(f"{folder}: its tokenizer cannot tell a token's bytes. Put a {kinds.FAST} there.")
    return tokenizer.backend_tokenizer.to_str()


def _byte_offsets(text: str) -> list[int]:
    """Of each character, and of the end."""
    raw = np.frombuffer(text.encode(), np.uint8)
    return [*np.flatnonzero(raw & 0xC0 != 0x80).tolist(), len(raw)]


class Characters:
    changes_text = False

    def __init__(self, vocabulary: dict[str, Any]) -> None:
        self._ids = {character: int(number) for character, number in vocabulary.items()}
        if min(self._ids.values()) < 0:
            raise ValueError("it has a negative id")
        self.prefix: list[int] = []
        self.size = max(self._ids.values()) + 1

    def encode(self, text: str) -> list[Token]:
        at, ids = _byte_offsets(text), self._ids
        return [Token(ids[each], at[place], at[place + 1]) for place, each in enumerate(text) if each in ids]


class Fast:
    """By the library `tokenizers`."""

    changes_text = False

    def __init__(self, description: str, with_prefix: bool = True) -> None:
        from tokenizers import Tokenizer

        saved = json.loads(description) | {"truncation": None, "padding": None}
        model = saved["model"]
        model |= {"dropout": None} if "dropout" in model else {}
        self._tokenizer = tokenizer = Tokenizer.from_str(json.dumps(saved))
        tokenizer.encode_special_tokens = True
        unknown = model.get("unk_token")
        self._unknown = model.get("unk_id") if unknown is None else tokenizer.token_to_id(unknown)
        added = tokenizer.get_added_tokens_decoder()
        self.size = (
            max((each for each in tokenizer.get_vocab().values() if each not in added), default=-1) + 1
        )

        probe = tokenizer.encode("a 0 the")
        ours = next((place for place, is_added in enumerate(probe.special_tokens_mask) if not is_added), 1)
        self.prefix: list[int] = probe.ids[:ours] if with_prefix else []
        tokenizer.post_processor = None  # it would trim the spaces off the offsets
        words = tokenizer.pre_tokenizer.pre_tokenize_str("a b") if tokenizer.pre_tokenizer else []
        self._implies_spaces = bool(words) and not any(start <= 1 < end for _, (start, end) in words)

    def encode(self, text: str) -> list[Token]:
        if normalizer := self._tokenizer.normalizer:
            before, after = (
                each.replace("▁", " ").strip() for each in (text, normalizer.normalize_str(text))
            )
            self.changes_text |= before != after
        try:
            found = self._tokenizer.encode(text, add_special_tokens=False)
        except Exception as error:
            raise BenchmarkError(
                f"the tokenizer cannot encode the text ({error}). Give another text."
            ) from error
        at, tokens, reached = _byte_offsets(text), [], 0
        for number, (start, end) in zip(found.ids, found.offsets, strict=True):
            if self._implies_spaces and start > reached and text[start - 1].isspace():
                start -= 1
                self.changes_text |= text[start] != " "
            tokens.append(Token(number, at[start], at[end], number != self._unknown))
            reached = end
        return tokens


class Gguf:
    """By llama.cpp, which loads no weights for it."""

    changes_text = False

    def __init__(self, path: Path) -> None:
        from steadybench.models.engines.llama_cpp.library import api, logged

        self._library = llama_cpp = api()
        params = llama_cpp.llama_model_default_params()
        params.vocab_only = True
        with logged() as log:
            if not (model := llama_cpp.llama_model_load_from_file(os.fsencode(path), params)):
                raise ValueError(log.cause)
        self._vocabulary = vocabulary = llama_cpp.llama_model_get_vocab(model)
        if llama_cpp.llama_vocab_type(vocabulary) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise SkipCase(f"{path}: it holds no tokenizer. Convert the model again, with its tokenizer.")
        self.size = llama_cpp.llama_vocab_n_tokens(vocabulary)
        adds_bos = llama_cpp.llama_vocab_get_add_bos(vocabulary)
        self.prefix: list[int] = [llama_cpp.llama_vocab_bos(vocabulary)] if adds_bos else []
        self._spelling = functools.cache(self._spell)

    def _spell(self, number: int) -> bytes:
        """Empty for the unknown token."""
        size = -self._library.llama_token_to_piece(self._vocabulary, number, None, 0, 0, False)
        buffer = ctypes.create_string_buffer(size)
        self._library.llama_token_to_piece(self._vocabulary, number, buffer, size, 0, False)
        return buffer.raw

    def encode(self, text: str) -> list[Token]:
        raw = text.encode()
        ids = (self._library.llama_token * (3 * len(raw) + 8))()  # a space may become three byte tokens
        count = self._library.llama_tokenize(self._vocabulary, raw, len(raw), ids, len(ids), False, False)
        tokens, reached = [], 0
        for number in ids[:count]:
            tokens.append(token := _placed(number, self._spelling(number), raw, reached))
            reached = token.end
        return tokens


def _placed(number: int, spelling: bytes, raw: bytes, reached: int) -> Token:
    """A space may stand for SentencePiece's own mark of one, or for nothing if the tokenizer put it there."""
    if spelling and raw.startswith(spelling, reached):
        return Token(number, reached, reached + len(spelling))
    pattern = re.escape(spelling).replace(b"\\ ", "(?: |▁)?".encode())
    found = re.compile(pattern).search(raw, reached, reached + _MOST_SKIPPED + 3 * len(spelling))
    return Token(number, *found.span(), bool(spelling)) if found else Token(number, reached, reached, False)
