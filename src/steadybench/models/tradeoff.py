"""What each variant loses in quality, and the fastest within the allowed loss.

The terminal, the plot and the page all take it from here. It works on rows of text, without pandas.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from steadybench.models.layout import joined, times
from steadybench.models.names import CHECKPOINT, DTYPE, Names
from steadybench.models.quality import AS_CHANCE, NO_KL
from steadybench.models.quality import suite as quality
from steadybench.models.standings import (
    Cells,
    Entry,
    Subject,
    best_of_each,
    lead,
    number,
    place_name,
    shared_contexts,
    timed_by_suite,
)
from steadybench.report import leads
from steadybench.report.formats import usual_name

QUALITY = quality.NAME
DEFAULT_MAX_LOSS = quality.MAX_LOSS  # for rows that name none
MAX_NAMED = 3
LUCK = 1.005  # rounding may lower the bits per byte by this factor, and must not displace float32
_MAX_LOG_RATIO = 600  # a float holds no more


def amount(cells: Cells, name: str) -> float | None:
    """Unlike `number`, it may be 0."""
    try:
        value = float(cells.get(name) or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def percent(loss: float) -> str:
    return f"{loss:+z.1f}%" if loss < 99.95 else f"{loss:+,.0f}%" if loss < 1e6 else f"{loss:+.0e}%"


@dataclass(frozen=True)
class Variant:
    subject: Subject
    entries: Sequence[Entry]  # all its rows
    timed: Entry | None  # at the point that decides the ranking
    score: Cells  # its row of `quality`, or empty

    @property
    def is_wrong(self) -> bool:
        return any(each.status == "wrong" for each in self.entries)

    @property
    def is_float32(self) -> bool:
        """Whether nothing in it is rounded, as far as its row says."""
        names = [self.score.get(name) for name in ("format", "cache_type", "compute_type")]
        bits = number(self.score, "bits_per_weight")
        stored = bits > 31 if bits else usual_name(names[0] or self.subject[DTYPE]) == "float32"
        return stored and all(usual_name(name) == "float32" for name in names[1:] if name)

    @property
    def float32_perplexity(self) -> float | None:
        """That of its `origin`, which was scored beside it."""
        return number(self.score, "reference_perplexity")

    @property
    def origin(self) -> str:
        """Its checkpoint, or the one that a ready-made file was compared with."""
        return (self.float32_perplexity and self.score.get("reference")) or self.subject[CHECKPOINT]

    def cell(self, name: str) -> str:
        return next(filter(None, (each.cells.get(name) for each in self.entries)), "")

    def amount(self, name: str) -> float | None:
        return number({name: self.cell(name)}, name)


@dataclass(frozen=True)
class Reference:
    """What a loss is counted from."""

    origin: str
    perplexity: float
    bits_per_byte: float
    stand_in: Subject | None = None  # the best variant, if the float32 weights were not scored

    def loss(self, variant: Variant) -> float:
        """The percent by which the perplexity is higher.

        Another checkpoint may cut the text into other tokens, so its bits are spread over this one's.
        """
        if variant.origin == self.origin:
            return 100 * (
                float(variant.score["perplexity"]) / (variant.float32_perplexity or self.perplexity) - 1
            )
        more_bits = float(variant.score["bits_per_byte"]) / self.bits_per_byte - 1
        return 100 * math.expm1(min(more_bits * math.log(self.perplexity), _MAX_LOG_RATIO))


def _reference(variants: Sequence[Variant]) -> Reference:
    """For those of one origin."""

    def order(each: Variant) -> tuple[bool, bool, float, float]:
        distance = (amount(each.score, "kl") or 0) * each.is_float32
        return not each.float32_perplexity, not each.is_float32, distance, float(each.score["bits_per_byte"])

    best = min(variants, key=order)
    perplexity, bits = float(best.score["perplexity"]), float(best.score["bits_per_byte"])
    if (plain := best.float32_perplexity) and min(plain, perplexity) > 1:
        return Reference(best.origin, plain, bits * math.log(plain) / math.log(perplexity))
    return Reference(best.origin, perplexity, bits, None if best.is_float32 else best.subject)


class Choice:
    """Among variants that were scored on one text. They come fastest first."""

    def __init__(self, variants: Sequence[Variant], max_loss: float, names: Names) -> None:
        self.variants, self.max_loss, self._names = variants, max_loss, names
        self.origins: dict[str, list[Variant]] = defaultdict(list)
        for each in variants:
            self.origins[each.origin].append(each)
        self.reference = min(
            map(_reference, self.origins.values()),
            key=lambda each: each.bits_per_byte * (LUCK if each.stand_in else 1),
        )
        # A lone variant that stands in for its own reference would seem to lose nothing.
        self.is_moot = len(variants) == 1 and self.reference.stand_in is not None
        self.losses = {each.subject: self.reference.loss(each) for each in variants}
        self._timed = {each.subject: each.timed for each in variants if each.timed}
        within = [subject for subject in self._timed if round(self.losses[subject], 9) <= max_loss]
        self.fastest = within[0] if within and not self.is_moot else None
        self.ties = [
            each for each in within[1:] if not lead(self._timed[within[0]], self._timed[each]).is_clear
        ]
        self._rivals = within[1:]

    @property
    def against(self) -> str:
        """The reference, in words."""
        origin, stand_in = self.reference.origin, self.reference.stand_in
        if stand_in:
            return self._names.brief(stand_in)
        is_plain = all(each.subject[CHECKPOINT] == origin for each in self.variants)
        return "float32" if is_plain else f"{origin} in float32"

    @property
    def question(self) -> str:
        return f"Fastest within {self.max_loss:g}% of the perplexity of {self.against}"

    @property
    def meaning(self) -> str:
        """Of a loss."""
        if self.is_moot:
            return "not known, as neither float32 nor another variant was scored."
        text = f"how much higher the perplexity is than that of {self.against}"
        if len(self.origins) > 1:
            between = "Between checkpoints it comes from bits per byte, as their tokens may differ."
            return f"{text}, the best on this text. {between}"
        return f"{text}, as float32 was not scored." if self.reference.stand_in else f"{text}."

    def _with_loss(self, subject: Subject) -> str:
        return f"{self._names.brief(subject)} ({percent(self.losses[subject])})"

    @property
    def answer(self) -> str:
        return self._with_loss(self.fastest) if self.fastest else "none"

    def reasons(self, mark: str = "") -> str:
        """The sentences that follow `answer`. `mark` is that of the ties."""
        if not self._timed:
            return "No variant with a score was timed."
        if not self.fastest:
            return f"The nearest that was timed is {self._with_loss(min(self._timed, key=self.losses.__getitem__))}."
        first = self._timed[self.fastest]
        parts = [
            f"It gives {leads.with_interval(first.tokens_per_s, 'tokens/s', first.cells)} for {first.task}"
        ]
        if clear := [each for each in self._rivals if each not in self.ties]:
            found = lead(first, self._timed[clear[0]])
            parts[0] += f", {times(found.factor, found.interval)} as fast as {self._names.brief(clear[0])}"
            parts += [] if found.is_checked else ["There is no interval to confirm it: raise `rounds`"]
        parts += leads.flagged(first.cells)
        if self.ties:
            ties = joined(list(map(self._with_loss, self.ties)), MAX_NAMED)
            parts.append(f"Too close to call against it{mark}: {ties}")
        if (quickest := next(iter(self._timed))) != self.fastest:
            found = lead(self._timed[quickest], first)
            speed = f"is {times(found.factor, found.interval)} as fast" if found.is_clear else "may be faster"
            parts.append(f"Past the limit, {self._with_loss(quickest)} {speed}")
        return ". ".join(parts) + "."


class Tradeoff:
    """The variants of one device and hardware, the fastest first and the wrong ones last."""

    def __init__(self, entries: Sequence[Entry], at: int = -1) -> None:
        """It ranks at the longest of the contexts that most variants have, or at the one with the index `at`."""
        self._entries = entries
        by_subject = defaultdict(list)
        for each in entries:
            by_subject[each.subject].append(each)
        ran = {name: own for name, own in by_subject.items() if any(e.status != "skipped" for e in own)}
        wrong = {each.subject for each in entries if each.status == "wrong"}
        sound = [each for each in entries if each.subject not in wrong]
        self.timed = timed_by_suite(sound)
        deciding = next(iter(self.timed.values()), [])
        ranked = best_of_each(deciding, shared_contexts(deciding)[at]) if deciding else {}
        scores = _scores(sound)
        self.variants = sorted(
            (Variant(name, own, ranked.get(name), scores.get(name, {})) for name, own in ran.items()),
            key=_order,
        )
        self.names = Names(each.cells for own in ran.values() for each in own)
        # Results from several folders may have been scored on different texts.
        texts = Counter(each.get("text", "") for each in scores.values())
        self.text = texts.most_common(1)[0][0]
        scored = [each for each in self.variants if each.score and each.score.get("text", "") == self.text]
        limits = (amount(each.score, "max_loss") for each in scored)
        max_loss = min((each for each in limits if each is not None), default=DEFAULT_MAX_LOSS)
        self.choice = Choice(scored, max_loss, self.names)

    def choices(self) -> Iterator[tuple[str, Choice]]:
        """Each with its question: the choice among all, then among each checkpoint's own variants."""
        overall = self.choice
        if not self.timed or overall.is_moot:
            return
        yield overall.question, overall
        for name, own in overall.origins.items() if len(overall.origins) > 1 else ():
            if len(own) > 1:
                alone = Choice(own, overall.max_loss, Names(each.score for each in own))
                yield f"For {name} alone, {alone.question[0].lower()}{alone.question[1:]}", alone

    @property
    def checkpoint(self) -> str:
        """If there is only one."""
        return "" if CHECKPOINT in self.names.varied else self.variants[0].subject[CHECKPOINT]

    @property
    def place(self) -> str:
        first = self.variants[0]
        return place_name(first.timed.cells if first.timed else first.entries[0].cells)

    @property
    def source(self) -> str:
        if self.text == quality.OWN_NAME:
            return "Text: a short one that a model wrote; set `quality.text` to a file like your own use."
        return f"Text: {self.text}." if self.text else ""

    @property
    def wrong(self) -> str:
        names = [self.names.brief(each.subject) for each in self.variants if each.is_wrong]
        return f"Wrong output, so not considered: {joined(names, MAX_NAMED)}." if names else ""

    @property
    def caveats(self) -> str:
        """Who was left out, and whether the answer is another at the shortest length."""
        short, other = Tradeoff(self._entries, at=0).choice, ""
        if short.fastest and self.choice.fastest not in (short.fastest, *short.ties):
            task = next(each.timed.task for each in short.variants if each.timed)
            other = f"For {task}, the choice is {short.answer}."
        return " ".join(filter(None, [other, *self._noted(), self.unscored, self.wrong]))

    def _noted(self) -> list[str]:
        """The scores' notes that a reader of the figures must not miss."""
        names = defaultdict(list)
        for each in self.variants:
            for note in each.score.get("note", "").split("; "):
                if note.startswith((AS_CHANCE, NO_KL)):
                    names[note].append(self.names.brief(each.subject))
        return [f"Note on {joined(own, MAX_NAMED)}: {note}." for note, own in names.items()]

    @property
    def unscored(self) -> str:
        """Of the timed variants that no choice could consider."""
        names = [
            self.names.brief(e.subject)
            for e in self.variants
            if e.timed and e.subject not in self.choice.losses
        ]
        return (
            f"Without a score on this text, so not considered: {joined(names, MAX_NAMED)}." if names else ""
        )


def _scores(entries: Sequence[Entry]) -> Mapping[Subject, Cells]:
    """Each subject's first."""
    return {
        each.subject: each.cells
        for each in reversed(entries)
        if (each.suite, each.status) == (QUALITY, "ok")
        and number(each.cells, "perplexity")
        and number(each.cells, "bits_per_byte")
    }


def _order(variant: Variant) -> tuple[bool, float, float]:
    speed = variant.timed.tokens_per_s if variant.timed else 0
    return variant.is_wrong, -speed, number(variant.score, "bits_per_byte") or math.inf


def weighed(entries: Sequence[Entry]) -> Tradeoff | None:
    """For one of `by_place`. None unless a variant that is not wrong has a score."""
    wrong = {each.subject for each in entries if each.status == "wrong"}
    return Tradeoff(entries) if _scores(entries).keys() - wrong else None
