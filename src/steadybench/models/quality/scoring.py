"""In a worker: one variant's pass over the text, beside its reference's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.memory import is_out_of_memory
from steadybench.measure.suite import Json, Point, Subject, resolve
from steadybench.models.quality import AS_CHANCE, NO_KL, figures, text
from steadybench.models.quality.encoders import Encoder, open_encoder
from steadybench.models.quality.figures import Ratio
from steadybench.models.quality.reference import Reference
from steadybench.models.quality.windows import Window, stream, windows
from steadybench.plugin.kinds import Source
from steadybench.plugin.model import opened, opener_of

MOST_LEFT_OUT = 0.25  # of the text's bytes. Beyond it, what is scored is another text
CHANCE = 0.99  # of the loss of a blind guess
NORMALISED = "the tokenizer normalises the text, so bits_per_byte may be lower than for one that keeps it"


class Scoring:
    """The builder, and what it gives: a function from the point to its case."""

    def __init__(self, subject: Subject, device: Device) -> None:
        self._given = given = subject.source["quality"]
        self._is_ready_made = Source.from_json(subject.source).ready_made
        self._encoder = open_encoder(**given["tokenizer"])
        self._model: Any = opened(opener_of(resolve(given["builder"])), subject, [], device)
        if not hasattr(self._model, "scores"):
            raise SkipCase(
                f"the engine {subject.identity['engine']} cannot score a text. "
                "Give its model `scores`, or use another engine."
            )
        self._window: int = min(filter(None, [subject.identity["window"], self._model.max_context]))
        self._vocab_size = getattr(self._model, "vocab_size", None) or self._width_of_logits()
        self._require_in_vocabulary(self._encoder.size - 1)
        self._windows = self._windows_of(self._encoder)
        self._loss, self._bits, self._kl, self._top1, self._reference_loss = (Ratio() for _ in range(5))
        self._notes: list[str] = []
        self._reference: Reference | None = None
        self._their_windows: Iterator[Window] | None = None
        if reference := given["reference"]:
            place = device if self._model.framework == "jax" else Device()
            source = Source.from_json(reference["source"])
            self._reference = Reference(source, subject.identity["reference"]["checkpoint"], place)
            if reference["tokenizer"]:
                self._their_windows = self._windows_by(reference["tokenizer"])

    def __call__(self, point: Point) -> BenchmarkCase:
        return BenchmarkCase(
            name=point.case,
            group=point.case,
            params=(point.params,),
            setup=lambda params: self,
            prepare=lambda scoring: scoring,
            run=lambda scoring: scoring.cells(),
            details=lambda params, fixture, prepared, cells: cells,
        )

    def advance(self, shared: Path | None = None) -> bool:
        """Scores the next window, if there is one. The reference's logits may be kept in `shared`."""
        window = next(self._windows, None)
        self._require_same_tokens(window)
        if window is None:
            return False
        self._require_in_vocabulary(int(window.tokens.max()))
        count, rows = len(window.bytes), max(figures.VALUES_AT_ONCE // self._vocab_size, 1)
        inputs, targets = window.tokens[:-1], window.tokens[-count:]
        shape = len(inputs) - count, count, rows
        theirs = self._reference_logs(inputs, shape, shared)
        for number, logits in enumerate(figures.rows_of(self._model.scores(inputs), *shape)):
            part = slice(number * rows, (number + 1) * rows)
            own, known = figures.log_probabilities(logits, "the engine's"), window.known[part]
            self._loss.add(losses := figures.losses(own, targets[part]))
            self._bits.add(losses * known / math.log(2), window.bytes[part] * known)
            if (reference := next(theirs, None)) is not None:
                self._kl.add(figures.divergences(reference, own))
                self._top1.add(reference.argmax(-1) == own.argmax(-1))
                self._reference_loss.add(figures.losses(reference, targets[part]))
        return True

    def cells(self) -> dict[str, Any]:
        while self.advance():
            pass
        self._review_coverage()
        # Nothing else would show it, since no original weights check such a file.
        if self._is_ready_made and self._loss.value >= CHANCE * math.log(self._vocab_size):
            self._notes.append(f"{AS_CHANCE}, so its weights or its tokenizer may be broken")
        found = {
            **{"bits_per_byte": self._bits.value, "bits_per_byte_se": self._bits.error},
            "perplexity": figures.perplexity(self._loss.value),
            **{"scored_tokens": self._loss.count, "scored_bytes": self._bits.total, "window": self._window},
        }
        if self._reference:
            found |= {"kl": self._kl.value, "kl_se": self._kl.error, "top1": self._top1.value}
            found["reference_perplexity"] = figures.perplexity(self._reference_loss.value)
        stored = self._model.stored_as() if hasattr(self._model, "stored_as") else {}
        return {**stored, **found, "note": "; ".join(self._notes)}

    def _width_of_logits(self) -> int:
        """Asked first, since an engine may crash on an id that it does not have."""
        return max(piece.shape[1] for piece in self._model.scores(np.zeros(2, np.int32)))

    def _require_in_vocabulary(self, highest: int) -> None:
        if highest >= self._vocab_size:
            raise BenchmarkError(
                f"{self._given['tokenizer']['files'][0]}: the tokenizer has the id {highest:,}, but the model's "
                f"vocabulary has only {self._vocab_size:,} tokens. Use the tokenizer that it was trained with."
            )

    def _windows_of(self, encoder: Encoder) -> Iterator[Window]:
        if self._window < len(encoder.prefix) + 2:
            raise SkipCase(f"a window of {self._window} tokens has no room for text. Raise `quality.window`.")
        given = self._given["text"]
        pieces = text.pieces(Path(given["path"]), given["encoding"])
        return windows(stream(encoder, pieces), encoder.prefix, self._window)

    def _windows_by(self, tokenizer: Json) -> Iterator[Window]:
        yield from self._windows_of(open_encoder(**tokenizer))

    def _drop_reference(self, cause: str) -> None:
        self._reference = self._their_windows = None
        self._notes.append(f"{NO_KL}: {cause.removesuffix('.')}")

    def _require_same_tokens(self, own: Window | None) -> None:
        if self._their_windows is None:
            return
        try:
            theirs = next(self._their_windows, None)
        except (BenchmarkError, SkipCase) as error:
            return self._drop_reference(str(error))
        if (own and own.tokens.tolist()) != (theirs and theirs.tokens.tolist()):
            self._drop_reference("the tokenizer of `quality.reference` gives other tokens for this text")

    def _reference_logs(
        self, inputs: np.ndarray, shape: tuple[int, int, int], shared: Path | None
    ) -> Iterator[np.ndarray]:
        """It starts after the engine, which has first call on the memory. Its failure costs only its figures."""
        if self._reference is None:
            return
        try:
            for logits in figures.rows_of(self._reference.scores(inputs, shared), *shape):
                if logits.shape[1] < self._encoder.size:
                    raise BenchmarkError("its vocabulary is smaller than the tokenizer's")
                yield figures.log_probabilities(logits, "its")
        except Exception as error:
            if not (isinstance(error, BenchmarkError | SkipCase | WrongOutput) or is_out_of_memory(error)):
                raise
            again = ". With more memory free, run again with `-R quality`" * ("memory" in str(error).lower())
            self._drop_reference(f"the float32 weights did not run beside the engine ({error}){again}")

    def _review_coverage(self) -> None:
        name, size = self._given["text"]["path"], self._given["text"]["bytes"]
        left_out = size - self._bits.total - self._first_bytes()
        if left_out > MOST_LEFT_OUT * size:
            raise SkipCase(
                f"the tokenizer has no tokens for {left_out / size:.0%} of {name}. "
                "Set `quality.text` to a text like those that the model was trained on."
            )
        if not self._bits.total:
            raise SkipCase(f"{name}: too short to predict anything. Give a few pages of prose.")
        if left_out:
            self._notes.append(
                f"bits_per_byte leaves out {left_out:,} of {size:,} bytes, for which the tokenizer has no token"
            )
        self._notes += [NORMALISED] * self._encoder.changes_text

    def _first_bytes(self) -> int:
        """Those of the token that nothing comes before."""
        given = self._given["text"]
        first = next(stream(self._encoder, text.pieces(Path(given["path"]), given["encoding"])), None)
        return first.bytes if first and not self._encoder.prefix else 0


def advance(session: Any, shared: str | None) -> bool:
    """A request to the worker."""
    return session.make_case.advance(Path(shared) if shared else None)
