"""A subject, reduced to what decides its memory and time."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from steadybench.measure.suite import Json, Subject
from steadybench.models.needs.engines import FLOAT32, Habits, habits_of
from steadybench.models.needs.size import Size, size_of
from steadybench.models.own import is_own
from steadybench.plugin.kinds import Source
from steadybench.report.formats import STORED

LOAD, PREFILL, TRAIN, QUALITY = "load", "prefill", "train", "quality"  # every other case is a decode step
_FURTHER_BITS = {8: 0.5, 6: 0.8}  # for scales, and for the weights that a format keeps finer
_BYTES_PER_TOKEN = 3.5  # of a text, or
_SMALL_VOCABULARY = 5000  # one, with fewer tokens than this


def value_bytes(name: object) -> float | None:
    """By the number in a type's name, such as bfloat16, q4_k_m or int8_asym."""
    if not (bits := int(found[0]) if (found := re.search(r"\d+", str(name))) else 0):
        return None
    return (bits if bits >= 16 else bits + _FURTHER_BITS.get(bits, 1.2)) / 8


@dataclass(frozen=True)
class Work:
    size: Size
    engine: str
    dtype: str  # the engine's own name for it
    settings: Json = field(default_factory=dict)
    # These three are for `quality`.
    text_tokens: int = 1
    window: int = 1
    reference: Work | None = None

    @staticmethod
    def of(subject: Subject) -> Work:
        source, identity = Source.from_json(subject.source), subject.identity
        size = size_of(source, subject.files if is_own(source) else ())
        work = Work(size, identity["engine"], identity["dtype"], identity.get("settings", {}))
        if not (scored := subject.source.get(QUALITY)):
            return work
        per_token = _BYTES_PER_TOKEN if size.vocab_size >= _SMALL_VOCABULARY else 1
        tokens = 1 + round(scored["text"]["bytes"] / per_token)
        original = scored["reference"] and size_of(Source.from_json(scored["reference"]["source"]))
        return replace(
            work,
            text_tokens=tokens,
            window=int(min(identity["window"], size.max_context, tokens)),
            reference=Work(original, "xla", "float32") if original else None,
        )

    @property
    def habits(self) -> Habits:
        return habits_of(self.engine)

    @property
    def is_stored(self) -> bool:
        return self.dtype == STORED

    @property
    def width(self) -> float:
        """The bytes of one weight."""
        if self.is_stored:
            return self.size.file_bytes / max(self.size.parameters, 1)
        return value_bytes(self.dtype) or FLOAT32

    @property
    def is_quantised(self) -> bool:
        return self.width < 2

    @property
    def is_checked_in_torch(self) -> bool:
        return self.habits.checked_in_torch or (
            self.habits.is_torch and (self.is_quantised or self.is_stored)
        )

    @property
    def cache_width(self) -> float:
        """The bytes of one value of the cache."""
        usual = FLOAT32 if self.width > 3 or (self.engine == "onnxruntime" and self.is_quantised) else 2
        return value_bytes(self.settings.get("cache_type")) or self.habits.cache_bytes or usual
