"""A paced round: a subject's points in pairs with a pacer, until their ratios are precise or the budget is spent."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.measure.case import Sampling
from steadybench.measure.harness import MAX_RETAKES, is_contended
from steadybench.measure.ready import COLD_READINGS
from steadybench.measure.suite import Pacing, Partner, Point, Subject
from steadybench.records.record import Pair
from steadybench.records.result import BenchmarkResult
from steadybench.runner import rounds
from steadybench.runner.crew import Crew, Start, Unmeasured
from steadybench.runner.loop import AFTER, Runner
from steadybench.runner.pairs import TURNS, take_pair
from steadybench.runner.rounds import Placed, unmeasured
from steadybench.stats.pacing import is_precise, usable
from steadybench.stats.turns import TurnLimits

PACER, OWN = 0, 1  # the sides
OTHER_KIND_BUDGET = 3  # times the budget: between engines, ratios are several times noisier
TURNS_SHARE = 1 / 6  # of the budget, at most, for the turns of one pair of workers


@dataclass(frozen=True)
class _Offer:
    partner: Partner
    point: Point
    key: str


@dataclass
class _State:
    """One point, while pairs are being added."""

    number: int
    point: Point
    offers: list[_Offer]  # the first is in use
    result: BenchmarkResult | None = None
    pairs: list[Pair] = field(default_factory=list)
    closed: bool = False
    why_alone: str = ""

    @property
    def placed(self) -> Placed:
        assert self.result is not None
        return Placed(self.number, (self.result, list(self.pairs)))

    def give_up(self, cause: str, on_all: bool) -> None:
        """On the present partner. A point that has pairs keeps them, and gets no more."""
        if self.pairs:
            self.closed = True
            return
        name = self.offers[0].partner.name
        what = f"timed alone, not in turns with {name}" if name else "timed apart from the rest of its curve"
        self.why_alone, self.offers = self.why_alone or f"{what}: {cause}", [] if on_all else self.offers[1:]


def _calmer(first: BenchmarkResult, again: BenchmarkResult) -> BenchmarkResult:
    """Chosen by waits, never by times. Only the first had a cold start, and contention changes no peak."""
    kept = {name: value for name, value in first.readings.items() if name in COLD_READINGS or "peak_" in name}
    again = replace(again, readings=again.readings | kept)
    return min(first, again, key=lambda result: result.readings.get("cores_awaited", 0))


def _offers(pacing: Pacing, point: Point) -> list[_Offer]:
    return [
        _Offer(partner, other, key)
        for partner in pacing.partners
        for other, key in zip(partner.subject.points, partner.keys, strict=True)
        if (Pacing.label(other) == Pacing.label(point)) == bool(partner.name)
    ]


@dataclass
class PacedRound:
    runner: Runner
    subject: Subject
    check: bool
    trace_stem: Path | None = None
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        assert self.subject.pacing is not None
        self._pacing, self._passes = self.subject.pacing, 0

    def __iter__(self) -> Iterator[Placed]:
        """Each point as soon as it has a round, and again whenever it gains a pair."""
        states = [
            _State(n, point, _offers(self._pacing, point)) for n, point in enumerate(self.subject.points)
        ]
        if self.runner.bench.device.kind == "tpu":
            for state in filter(lambda state: state.offers, states):
                state.give_up("a TPU serves one process at a time", on_all=True)
        while due := [state for state in states if state.offers and not state.result]:
            yield from self._pass(due)
        yield from self._alone([state for state in states if not state.result])
        start = self.clock()  # the first pairs are the round itself, which no budget may cut
        while due := [state for state in states if self._wants_more(state, self.clock() - start)]:
            yield from self._pass(due)

    def _budget_s(self, partner: Partner) -> float:
        alike = partner.subject.pacing is None or partner.subject.pacing.kind == self._pacing.kind
        return self._pacing.budget_s * (1 if alike else OTHER_KIND_BUDGET)

    def _wants_more(self, state: _State, spent_s: float) -> bool:
        if state.closed or not state.pairs or spent_s >= self._budget_s(state.offers[0].partner):
            return False
        assert state.result is not None
        if is_contended(state.result) and len(state.pairs) <= MAX_RETAKES:
            return True
        pacing, label = self._pacing, Pacing.label(state.point)
        earlier = [Pair(**pair) for each in pacing.earlier for pair in each.get(label, ())]
        pairs = [pair for pair in (*earlier, *state.pairs) if pair.pacer_key == state.offers[0].key]
        ratios = usable([pair.log_ratio for pair in pairs], [pair.contended for pair in pairs])
        return not is_precise(ratios, pacing.precision, (len(pacing.earlier) + 1) / pacing.rounds)

    def _alone(self, states: Sequence[_State]) -> Iterator[Placed]:
        subject = replace(self.subject, points=tuple(state.point for state in states))
        stem = self.trace_stem and Path(f"{self.trace_stem}-alone")
        found = rounds.take_round(
            self.runner,
            subject,
            self.check,
            stem,
            OWN,
            Start(forked=True, cold=self._cold(0)),
            self._probes(),
        )
        for state, (result, _) in zip(states, found, strict=True):
            if result.status == "ok":
                result.notes = "; ".join(filter(None, [result.notes, state.why_alone]))
            state.result = result
            yield state.placed

    def _start(self, first: bool) -> Start:
        """A round's first call is timed with the machine to itself."""
        if first:
            return Start(OWN, forked=True, cold=self._cold(OWN), in_turn=True)
        return Start(self._passes % 2, forked=True, cold=())

    def _cold(self, side: int) -> tuple[int, ...]:
        """A run's first round compiles anew, for `compile_ms`."""
        return () if self._pacing.earlier else (side,)

    def _probes(self) -> tuple[str, ...]:
        return () if self.runner.probes else (AFTER,)

    def _pass(self, due: Sequence[_State]) -> Iterator[Placed]:
        """One more pair for those points that have the same partner as the first."""
        partner, first = due[0].offers[0].partner, not due[0].pairs
        states = [state for state in due if state.offers[0].partner is partner]
        subjects = [
            replace(partner.subject, points=tuple(state.offers[0].point for state in states), profile=False),
            replace(self.subject, points=tuple(state.point for state in states)),
        ]
        max_turns_s = 0 if first else TURNS_SHARE * self._budget_s(partner) / len(states)
        by_point = {id(state.point): state for state in states}

        def step(crew: Crew, points: Sequence[Point]) -> tuple[Pair, BenchmarkResult | None]:
            state = by_point[id(points[OWN])]
            wanted = not state.result or is_contended(state.result)
            limits = TurnLimits(
                max_turns_s, Sampling().min_samples if wanted else 2, self._pacing.precision / 2
            )
            pair = take_pair(self.runner, crew, points, self.check, limits).pair
            trace = self.trace_stem and f"{self.trace_stem}-{state.number}.json.gz"
            return pair, BenchmarkResult(
                **crew.alone(OWN, f"{TURNS}:as_round", trace=trace)
            ) if wanted else None

        self._passes += 1
        waiting = list(states)
        try:
            for found in self.runner.serve(subjects, step, self._start(first), self._probes()):
                state = waiting.pop(0)
                if self._failed(state, found) if isinstance(found, Unmeasured) else self._add(state, *found):
                    yield state.placed
        except BenchmarkError as error:  # if the fault is the subject's own, timing it alone will say so
            for state in waiting:
                state.give_up(str(error), on_all=False)

    def _add(self, state: _State, pair: Pair, result: BenchmarkResult | None) -> bool:
        offer = state.offers[0]
        state.pairs.append(replace(pair, pacer_key=offer.key, pacer=offer.partner.name))
        state.result = _calmer(state.result, result) if state.result and result else state.result or result
        return True

    def _failed(self, state: _State, found: Unmeasured) -> bool:
        """Whether that decides the point."""
        pacer, own = found.failures
        if found.crowded:
            state.give_up("both do not fit in memory", on_all=True)
        elif own:
            device = self.runner.bench.device
            state.result = unmeasured(self.subject, state.point, device, own.status, own.notes, own.retry)
            state.pairs = []
            return True
        else:
            assert pacer is not None
            cause = f"the pacer's point is {pacer.status} ({pacer.notes.removeprefix('SkipCase: ')})"
            state.give_up(cause, on_all=pacer.status == "skipped" and not pacer.retry)
        return False


def take_round(runner: Runner, subject: Subject, check: bool, trace_stem: Path | None) -> Iterator[Placed]:
    return iter(PacedRound(runner, subject, check, trace_stem))
