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
from steadybench.records.record import TIMED_ALONE, Pair
from steadybench.records.result import BenchmarkResult
from steadybench.runner import rounds
from steadybench.runner.crew import BOTH, Crew, Start, Unmeasured
from steadybench.runner.loop import AFTER, Runner
from steadybench.runner.pairs import TURNS, take_pair
from steadybench.runner.rounds import Placed, unmeasured
from steadybench.stats.pacing import MIN_PAIRS, Draw, is_enough
from steadybench.stats.turns import TurnLimits

PACER, OWN = 0, 1  # the sides
MIN_PAIRS_A_ROUND = 2  # so that each moment has its say
OTHER_KIND_EFFORT = (3, 2)  # between engines, ratios are several times noisier
TURNS_SHARE = 1 / 6  # of the budget, at most, for the turns of one pair of workers


@dataclass(frozen=True)
class Offer:
    partner: Partner
    point: Point
    key: str
    name: str


@dataclass
class State:
    """One point, while pairs are being added."""

    number: int
    point: Point
    offers: list[Offer]  # the first is in use
    result: BenchmarkResult | None = None
    pairs: list[Pair] = field(default_factory=list)
    closed: bool = False
    provisional: bool = False
    why_alone: str = ""

    def give_up(self, cause: str, on_all: bool) -> None:
        """On the present partner. A point that has pairs keeps them, and gets no more."""
        if self.pairs:
            self.closed = True
            return
        name = self.offers[0].name
        what = f"{TIMED_ALONE} {name}" if name else "timed apart from the rest of its curve"
        self.why_alone, self.offers = self.why_alone or f"{what}: {cause}", [] if on_all else self.offers[1:]


def _calmer(first: BenchmarkResult, again: BenchmarkResult) -> BenchmarkResult:
    """Chosen by waits, never by times. Only the first had a cold start, and contention changes no peak."""
    kept = {name: value for name, value in first.readings.items() if name in COLD_READINGS or "peak_" in name}
    again = replace(again, readings=again.readings | kept)
    return min(first, again, key=lambda result: result.readings.get("cores_awaited", 0))


def offers_for(pacing: Pacing, point: Point) -> list[Offer]:
    return [
        Offer(partner, other, key, partner.name)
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
            State(n, point, offers_for(self._pacing, point)) for n, point in enumerate(self.subject.points)
        ]
        self._give_up_without_turns(states)
        while due := [state for state in states if state.offers and not state.result]:
            yield from self._pass(due)
        yield from self._alone([state for state in states if not state.result])
        yield from self._refine(states)

    def _give_up_without_turns(self, states: Sequence[State]) -> None:
        if cause := self.runner.bench.no_turns:
            for state in filter(lambda state: state.offers, states):
                state.give_up(cause, on_all=True)

    def _refine(self, states: Sequence[State]) -> Iterator[Placed]:
        start = self.clock()  # the first pairs are the round itself, which no budget may cut
        while due := [state for state in states if self._wants_more(state, self.clock() - start)]:
            yield from self._pass(due)
        for state in filter(lambda state: state.provisional, states):
            state.closed = True
            yield self._placed(state)

    def _effort(self, state: State) -> tuple[int, int]:
        """Multiples of the budget, and of the fewest pairs."""
        other = state.offers[0].partner.subject.pacing
        return OTHER_KIND_EFFORT if other and other.kind != self._pacing.kind else (1, 1)

    def _wants_samples(self, state: State) -> bool:
        """Whether its next turns are to give the row its samples."""
        return not state.result or is_contended(state.result)

    def _wants_more(self, state: State, spent_s: float) -> bool:
        if state.closed or not state.pairs or spent_s >= self._pacing.budget_s * self._effort(state)[0]:
            return False
        if len(state.pairs) < MIN_PAIRS_A_ROUND or (
            self._wants_samples(state) and len(state.pairs) <= MAX_RETAKES
        ):
            return True
        pacing, label = self._pacing, Pacing.label(state.point)
        taken = [*([Pair(**pair) for pair in each.get(label, ())] for each in pacing.earlier), state.pairs]
        draws = [
            Draw(pair.log_ratio, pair.contended, number)
            for number, pairs in enumerate(taken)
            for pair in pairs
            if pair.pacer_key == state.offers[0].key
        ]
        share = min(1, len(taken) / pacing.rounds)
        return not is_enough(draws, pacing.precision, share, MIN_PAIRS * self._effort(state)[1])

    def _placed(self, state: State) -> Placed:
        """Marked to be tried again while it wants more pairs, in case the job gets no further."""
        assert state.result is not None
        state.provisional = self._wants_more(state, 0)
        result = replace(state.result, retry=True) if state.provisional else state.result
        return Placed(state.number, (result, list(state.pairs)))

    def _alone(self, states: Sequence[State]) -> Iterator[Placed]:
        subject = replace(self.subject, points=tuple(state.point for state in states))
        stem = self.trace_stem and Path(f"{self.trace_stem}-alone")
        found = rounds.take_round(
            self.runner,
            subject,
            self.check,
            stem,
            OWN,
            self._start(True, own_side=0),
            self._probes(),
        )
        for state, (result, _) in zip(states, found, strict=True):
            if result.status == "ok":
                result.notes = "; ".join(filter(None, [result.notes, state.why_alone]))
            state.result = result
            yield self._placed(state)

    def _start(self, first: bool, own_side: int = OWN) -> Start:
        """A round's first call is timed with the machine to itself. A run's first round is a cold start."""
        if not first:
            return Start(self._passes % 2, forked=BOTH, cold=())
        cold = () if self._pacing.earlier else (own_side,)
        return Start(own_side, forked=set(BOTH) - set(cold), cold=cold, in_turn=True)

    def _probes(self) -> tuple[str, ...]:
        return () if self.runner.probes else (AFTER,)

    def _pass(self, due: Sequence[State]) -> Iterator[Placed]:
        """One more pair for those points that have the same partner as the first."""
        partner, first = due[0].offers[0].partner, not due[0].pairs
        states = [state for state in due if state.offers[0].partner is partner]
        subjects = [
            replace(partner.subject, points=tuple(state.offers[0].point for state in states), profile=False),
            replace(self.subject, points=tuple(state.point for state in states)),
        ]
        max_turns_s = (
            0 if first else TURNS_SHARE * self._pacing.budget_s * self._effort(due[0])[0] / len(states)
        )
        by_point = {id(state.point): state for state in states}

        def step(crew: Crew, points: Sequence[Point]) -> tuple[Pair, BenchmarkResult | None]:
            state = by_point[id(points[OWN])]
            wanted = self._wants_samples(state)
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
                    yield self._placed(state)
        except BenchmarkError as error:  # if the fault is the subject's own, timing it alone will say so
            for state in waiting:
                state.give_up(str(error), on_all=False)

    def _add(self, state: State, pair: Pair, result: BenchmarkResult | None) -> bool:
        offer = state.offers[0]
        state.pairs.append(replace(pair, pacer_key=offer.key, pacer=offer.name))
        state.result = _calmer(state.result, result) if state.result and result else state.result or result
        return True

    def _failed(self, state: State, found: Unmeasured) -> bool:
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
