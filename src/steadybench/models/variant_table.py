"""One table of speed, size and quality, with a row for each variant."""

from collections.abc import Iterator, Sequence

from steadybench.files.terminal import printable
from steadybench.models.layout import (
    ABSENT,
    Certainty,
    Column,
    figure,
    printed,
    span,
    text_column,
    without_spare,
    wrapped,
)
from steadybench.models.names import CHECKPOINT, DTYPE, SETTINGS
from steadybench.models.standings import Cells, best_of_each, shared_contexts
from steadybench.models.tradeoff import QUALITY, Tradeoff, Variant, amount, percent
from steadybench.report.formats import with_format

COLUMNS = 110

CHOSEN, TIED = "*", "~"


def _failure(variant: Variant, suite: str, context: int | None = None) -> str:
    """What stands in for a figure. One wrong output discredits them all."""
    if variant.is_wrong:
        return "wrong"
    statuses = (e.status for e in variant.entries if e.suite == suite and context in (None, e.context))
    return printable(next((status for status in statuses if status != "ok"), ABSENT))


def _naming(found: Tradeoff) -> dict[str, Column]:
    subjects = [each.subject for each in found.variants]
    formats = [each.cell("format") or each.subject[DTYPE] for each in found.variants]
    checkpoints, engines, dtypes, settings = zip(*subjects, strict=True)
    # A dtype is worth its room where it is neither the format nor a ready-made file's `stored`.
    has_dtype = any(with_format(*pair) not in pair for pair in zip(dtypes, formats, strict=True))
    texts = {
        "checkpoint": checkpoints if CHECKPOINT in found.names.varied else (),
        "engine": engines,
        "dtype": dtypes if has_dtype or not found.names.formats_suffice else (),
        "format": formats,
        "settings": settings if SETTINGS in found.names.varied else (),
    }
    return {
        name: text_column(name, own, 2 * (name == "dtype" and found.names.formats_suffice))
        for name, own in texts.items()
        if own
    }


def _sizes(variants: Sequence[Variant]) -> list[Column]:
    bits, sizes = ([each.amount(name) for each in variants] for name in ("bits_per_weight", "weights_mb"))
    return [
        Column(("", "bits"), [f"{each:.1f}" if each else ABSENT for each in bits]),
        Column(("", "MB"), list(map(figure, sizes))),
    ]


def _rates(found: Tradeoff, suite: str, context: int, spare: int = 0) -> Column:
    best = best_of_each(found.timed[suite], context)
    cells = [
        figure(best[each.subject].tokens_per_s) if each.subject in best else _failure(each, suite, context)
        for each in found.variants
    ]
    return Column((suite, f"{'@' * (suite != 'prefill')}{context:,}"), cells, spare=spare)


def _speeds(found: Tradeoff, certainty: Certainty) -> Iterator[Column]:
    deciding = next(iter(found.timed))
    for suite in sorted(found.timed, key=("prefill", "decode", "batch").index):
        shortest, *_, longest = shared_contexts(found.timed[suite]) * 2
        if suite == deciding and shortest != longest:
            yield _rates(found, suite, shortest, 3)
        yield _rates(found, suite, longest, 4 * (suite == "batch" != deciding))
        if suite == deciding:
            yield from certainty.columns(
                [each.timed for each in found.variants], f"{suite} {'@' * (suite != 'prefill')}{longest:,}"
            )


def _kl(score: Cells) -> str:
    kl = amount(score, "kl")
    return ABSENT if kl is None else f"{max(kl, 0):.{4 if kl < 10 else 1}f}"


def _top1(score: Cells) -> str:
    top1 = amount(score, "top1")
    return ABSENT if top1 is None else "100%" if top1 == 1 else f"{min(top1, 0.999):.1%}"


def _perplexity(value: float) -> str:
    return f"{value:.2f}" if value < 1000 else f"{value:.0f}" if value < 1e6 else f"{value:.0e}"


def _qualities(found: Tradeoff) -> Iterator[Column]:
    variants, losses = found.variants, {} if found.choice.is_moot else found.choice.losses
    several = len(found.choice.origins) > 1  # perplexities of different tokenizers do not compare
    heading = ("bits/", "byte") if several else ("", "ppl")

    def show(score: Cells) -> str:
        return f"{float(score['bits_per_byte']):.3f}" if several else _perplexity(float(score["perplexity"]))

    yield Column(heading, [show(e.score) if e.score else _failure(e, QUALITY) for e in variants])
    yield Column(
        ("", "loss"), [percent(losses[e.subject]) if e.subject in losses else ABSENT for e in variants]
    )
    for title, cell in (("KL", _kl), ("top-1", _top1)):
        if set(cells := [cell(each.score) for each in variants]) != {ABSENT}:
            yield Column(("", title), cells)


def _columns(found: Tradeoff, certainty: Certainty) -> tuple[list[Column], list[str]]:
    """And the notes that take the place of names too long for the table."""
    choice = found.choice
    naming = _naming(found)
    columns = [
        *naming.values(),
        *_sizes(found.variants),
        *(_speeds(found, certainty) if found.timed else ()),
        *_qualities(found),
    ]
    if choice.fastest:
        marks = {choice.fastest: CHOSEN} | dict.fromkeys(choice.ties, TIED)
        columns.append(text_column("", [marks.get(each.subject, "") for each in found.variants]))
    notes: list[str] = []
    # What gives way, in order, if the table is too wide without its spare columns.
    bits = next(each for each in columns if each.heading[1] == "bits")
    for each in (naming.get("settings"), naming.get("checkpoint"), bits, naming["format"], naming["engine"]):
        if each is None or span([column for column in columns if not column.spare]) <= COLUMNS:
            continue
        if each is bits:
            each.spare = 1
        else:
            notes += each.to_notes(len(notes) + 1)
    return without_spare(columns, lambda kept: span(kept) <= COLUMNS), notes


def _legend(found: Tradeoff, certainty: Certainty, has_batch: bool) -> Iterator[str]:
    if found.timed:
        lengths = " @N: with N tokens of context." * (set(found.timed) != {"prefill"})
        batch = " Batch: at each variant's best size." * has_batch
        yield f"Speeds are in tokens/s.{lengths}{batch} {certainty.legend(found.checkpoint)}".strip()
    has_kl = any(amount(each.score, "kl") is not None for each in found.variants)
    kl = " KL and top-1 (the same likeliest token) are against the checkpoint in float32." * has_kl
    ppl = "ppl: perplexity. " * (len(found.choice.origins) == 1)
    yield f"{ppl}Loss: {found.choice.meaning}{kl} {found.source}"


def lines(found: Tradeoff) -> Iterator[str]:
    certainty = Certainty([each for own in found.timed.values() for each in own])
    first = found.variants[0]
    shared = [first.subject[place] for place in (CHECKPOINT, SETTINGS) if place not in found.names.varied]
    yield from wrapped("; ".join(filter(None, [*shared, found.place])))
    columns, notes = _columns(found, certainty)
    yield from printed(columns)
    has_batch = any(each.heading[0] == "batch" for each in columns)
    for text in ("; ".join(notes), *_legend(found, certainty, has_batch)):
        yield from wrapped(text)
    for count, (question, choice) in enumerate(found.choices()):
        is_marked = choice is found.choice and bool(choice.fastest)
        reasons = choice.reasons(f" ({TIED})" * is_marked)
        yield from [""] * (not count)
        yield from wrapped(f"{f'{CHOSEN} ' * is_marked}{question}: {choice.answer}. {reasons}")
    yield from wrapped(found.caveats)
