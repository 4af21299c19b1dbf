"""The suite `quality`: which points exist, and what identifies each."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.files.hashing import digest
from steadybench.files.settings import Schema, Setting, integer, percent, text
from steadybench.measure.devices import Device
from steadybench.measure.environment import software
from steadybench.measure.suite import Json, Point, Subject
from steadybench.models.needs import estimated
from steadybench.models.own import is_own
from steadybench.models.quality import NO_KL
from steadybench.models.quality.text import OWN_TEXT, WESTERN, text_survey
from steadybench.models.quality.tokenizer_files import TokenizerFinder
from steadybench.models.search import storable
from steadybench.models.suite import DECODE, MAX_CONTEXT, SETTINGS
from steadybench.models.variants import NAMING, Checkpoint, Variant, checkpoints, only, variants
from steadybench.plugin.kinds import PlanContext, Suite

NAME = "quality"
OWN_NAME = "built-in"
WINDOW, OWN_WINDOW = 4096, 16384  # the second holds our text even at a token for each byte
MAX_LOSS = 5.0
SECTION: Schema = {
    "text": Setting(None, text, "a text file to score; turns the suite on. Unset: our own short text"),
    "window": Setting(
        None, integer(8, MAX_CONTEXT), f"tokens that are scored together; unset: {WINDOW}, or our text whole"
    ),
    "reference": Setting(None, text, "the checkpoint that ready-made files, such as GGUF, are compared with"),
    "max_loss": Setting(MAX_LOSS, percent, "the rise in perplexity, in percent, that the report accepts"),
}
COLUMNS = (
    *NAMING,
    *("bits_per_byte", "bits_per_byte_se", "perplexity", "kl", "kl_se", "top1", "reference_perplexity"),
    *("format", "bits_per_weight", "weights_mb", "cache_type", "compute_type", "check"),
    *("text", "window", "scored_tokens", "scored_bytes", "max_loss"),
)
RANDOM = "random weights have no quality. Give a trained checkpoint"
NO_REFERENCE = (
    f"{NO_KL}: set `quality.reference`, or bench's `--reference`, to the model that it was made from"
)
OWN_MODEL = f"{NO_KL}: a model of your own has no reference"
NOT_UTF8 = "the text is not UTF-8, and was read as Windows-1252"
_LIBRARIES = ("tokenizers", "jax", "transformers")  # of the tokenizer and the reference


@dataclass(frozen=True)
class Part:
    """A text, a tokenizer or a reference."""

    identity: Json
    source: Json  # for the worker
    files: dict[str, str] = field(default_factory=dict)


class Inputs:
    """What the subjects of all devices share."""

    def __init__(self, context: PlanContext) -> None:
        self._context, self._section = context, context.config[NAME]
        self._finder = TokenizerFinder()
        self._tokenizers: dict[Path, Part] = {}
        given = self._section["text"]
        self.text = self._text(Path(os.path.abspath(os.path.expanduser(given))) if given else OWN_TEXT)
        self.text_name = storable(os.path.basename(given)) if given else OWN_NAME
        self.window = self._section["window"] or (WINDOW if given else OWN_WINDOW)
        self.max_loss = self._section["max_loss"]
        self.libraries = software(_LIBRARIES)["libraries"]

    def _text(self, path: Path) -> Part:
        if not path.is_file():
            cause = "is not a plain file" if path.exists() else f"does not exist (looked from {Path.cwd()})"
            raise BenchmarkError(f"`quality.text`: {self._section['text']} {cause}. Give one file of text.")
        found = self._context.hashes.get(path, text_survey)
        files = {str(path): self._context.hashes.get(path)}
        return Part({"hash": found["hash"]}, found | {"path": str(path)}, files)

    def tokenizer(self, checkpoint: Checkpoint) -> Part:
        if (folder := checkpoint.found.folder) not in self._tokenizers:
            kind, paths = self._finder.find(checkpoint.found)
            files = {str(path): self._context.hashes.get(path) for path in paths}
            identity = {"kind": kind, "files": list(files.values())}
            self._tokenizers[folder] = Part(identity, {"kind": kind, "files": list(files)}, files)
        return self._tokenizers[folder]

    @functools.cached_property
    def reference(self) -> Checkpoint | None:
        if (given := self._section["reference"]) is None:
            return None
        config = only(self._context.config, given) | {"random_weights": False}
        try:
            first, *others = checkpoints(replace(self._context, config=config, shared={}))
            source = first.found.source
            if others:
                raise BenchmarkError(
                    f"{given} holds several checkpoints. Name one, such as {first.found.folder}."
                )
            if first.problem or source is None:
                raise BenchmarkError(first.problem)
            if source.ready_made or not source.weight_files:
                raise BenchmarkError(f"{given} has no float32 weights. Name the model that it was made from.")
            self.tokenizer(first)
        except BenchmarkError as error:
            cause = str(error).removeprefix("`checkpoints`: ")
            raise BenchmarkError(f"`quality.reference`: {cause}") from error
        return first

    def compared_with(self, checkpoint: Checkpoint, tokenizer: Part | None) -> Part:
        """A reference that is another checkpoint brings its `tokenizer`, which must give the same tokens."""
        assert checkpoint.found.source is not None
        return Part(
            {
                "checkpoint": digest(checkpoint.identity),
                "tokenizer": tokenizer and digest(tokenizer.identity),
            },
            {"source": checkpoint.found.source.to_json(), "tokenizer": tokenizer and tokenizer.source},
            checkpoint.files | (tokenizer.files if tokenizer else {}),
        )


def _subject(variant: Variant, inputs: Inputs) -> Subject:
    checkpoint, source = variant.checkpoint, variant.checkpoint.found.source
    point = Point(NAME, columns={"text": inputs.text_name, "max_loss": inputs.max_loss})

    def declined(status: str, cause: object) -> Subject:
        subject = variant.subject(NAME, [replace(point, outcome=(status, storable(str(cause))))])
        return replace(subject, timed=False, needs=None, products=())

    if variant.outcome or source is None or not (source.weight_files or is_own(source)):
        return declined(*variant.outcome or ("skipped", RANDOM))
    try:
        tokenizer = inputs.tokenizer(checkpoint)
    except BenchmarkError as error:
        return declined("skipped" if isinstance(error, Unsupported) else "error", error)

    original = inputs.reference if source.ready_made else None if is_own(source) else checkpoint
    reference = original and inputs.compared_with(
        original, inputs.tokenizer(original) if source.ready_made else None
    )
    parts = {"text": inputs.text, "tokenizer": tokenizer, "reference": reference}
    base = variant.subject(NAME, [point])
    notes = [
        base.columns.get("note"),
        None if original else OWN_MODEL if is_own(source) else NO_REFERENCE,
        NOT_UTF8 if inputs.text.source["encoding"] == WESTERN else None,
    ]
    columns = {"note": "; ".join(filter(None, notes))}
    columns |= {"reference": original.found.name} if original and source.ready_made else {}
    reader = reference.source["source"]["reader"] if reference else None
    return replace(
        base,
        builder="steadybench.models.quality.scoring:Scoring",
        method="steadybench.models.quality.method:take_round",
        timed=False,
        identity={
            **base.identity,
            **{name: part and part.identity for name, part in parts.items()},
            **{"window": inputs.window, "libraries": inputs.libraries},
        },
        source={
            **base.source,
            NAME: {"builder": base.builder, **{name: part and part.source for name, part in parts.items()}},
        },
        columns={**base.columns, **columns},
        code=(base.builder, *base.code, *filter(None, [reader])),
        files={path: each for part in (base, *parts.values()) if part for path, each in part.files.items()},
    )


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    if NAME not in context.shared:
        context.shared[NAME] = Inputs(context)
    return [
        estimated(_subject(variant, context.shared[NAME]), device) for variant in variants(context, device)
    ]


SUITE = Suite(
    NAME,
    subjects,
    SECTION,
    SETTINGS,
    COLUMNS,
    naming=NAMING,
    joins=lambda config: config[NAME]["text"] is not None,
    closing="steadybench.models.closing:closing_lines",
    stands_in=DECODE.stands_in,
    timed=False,
    estimate=estimated,
    rank=14,
)
