"""A round of variants. Each is first timed alone, as any point is. Those that work then take turns with a pacer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from steadybench.measure.suite import Pacing, Subject
from steadybench.records.contest import VARIANT, by_contest
from steadybench.records.record import Pair
from steadybench.records.result import BenchmarkResult
from steadybench.runner import rounds
from steadybench.runner.crew import Start
from steadybench.runner.loop import Runner
from steadybench.runner.paced import OWN, Offer, PacedRound, State
from steadybench.runner.rounds import Placed

CANDIDATES = 3
# A pacer this slow, and this many times as slow as a variant, would be most of what every pair costs.
SLOW_MS, SLOW_RATIO = 100.0, 10.0


def _with_notes(result: BenchmarkResult, *notes: str) -> BenchmarkResult:
    joined = "; ".join(filter(None, [result.notes, *notes]))
    return replace(result, notes=joined) if result.status == "ok" else result


class VariantRound(PacedRound):
    """Its one partner offers every point of each contest, in the order in which they should be the pacer."""

    def __iter__(self) -> Iterator[Placed]:
        states = [State(number, point, []) for number, point in enumerate(self.subject.points)]
        alone = rounds.take_round(self.runner, self.subject, self.check, self.trace_stem, OWN)
        for number, (result, _) in enumerate(alone):
            states[number].result = result = _with_notes(result, *self.runner.remarks)
            self.runner.remarks = []
            yield Placed(number, (replace(result, retry=True) if result.status == "ok" else result, []))
        self._offer(states)
        self._give_up_without_turns(states)
        for state in filter(self._is_sound, states):
            yield self._placed(state)
        while due := [
            state for state in states if state.offers and not state.pairs and self._is_sound(state)
        ]:
            yield from self._pass(due)
        yield from self._refine(states)

    @staticmethod
    def _is_sound(state: State) -> bool:
        return state.result is not None and state.result.status == "ok"

    def _offer(self, states: Sequence[State]) -> None:
        """A point may take turns only with one before it, so that each contest has one root."""
        own = {Pacing.label(state.point): state for state in states}
        offers = (
            Offer(partner, point, key, point.columns[VARIANT])
            for partner in self._pacing.partners
            for point, key in zip(partner.subject.points, partner.keys, strict=True)
        )
        for members in by_contest(offers, lambda offer: offer.point.columns).values():
            ordered = self._in_order({Pacing.label(each.point): each for each in members}, own)
            for place, offer in enumerate(ordered):
                if state := own.get(Pacing.label(offer.point)):
                    state.offers = ordered[: min(place, CANDIDATES)]

    def _in_order(self, members: dict[str, Offer], own: dict[str, State]) -> list[Offer]:
        """Without those that failed. First comes the pacer of this run's earlier rounds, else one that is not slow."""
        earlier = self._pacing.earlier
        followed = Counter(
            pair["pacer_key"] for each in earlier for label in members for pair in each.get(label, ())
        )
        able = {
            label: offer
            for label, offer in members.items()
            # One that an earlier round had, and that this one lacks, has failed.
            if (
                self._is_sound(own[label])
                if label in own
                else followed[offer.key] or not any(label in each for each in earlier)
            )
        }
        if followed:
            return sorted(able.values(), key=lambda offer: -followed[offer.key])
        results = {label: own[label].result for label in able if label in own}
        times_ms = {label: result.median_ms or 0.0 for label, result in results.items() if result}
        limit_ms = max(SLOW_MS, SLOW_RATIO * min(times_ms.values(), default=0.0))
        return [able[label] for label in sorted(able, key=lambda label: times_ms.get(label, 0.0) > limit_ms)]

    def _placed(self, state: State) -> Placed:
        self.runner.remarks = []  # they are of whichever pair came last
        result, pairs = super()._placed(state).evidence
        state.provisional |= bool(state.offers and not pairs and self._is_sound(state))
        result = replace(result, retry=True) if state.provisional else result
        return Placed(state.number, (result if pairs else _with_notes(result, state.why_alone), pairs))

    def _wants_samples(self, state: State) -> bool:
        return False

    def _start(self, first: bool, own_side: int = OWN) -> Start:
        return super()._start(False)

    def _add(self, state: State, pair: Pair, result: BenchmarkResult | None) -> bool:
        """One pair a round must do where calls are so slow that a second would overrun the budget."""
        state.closed |= sum(map(sum, pair.samples_ms)) / 1e3 > self._pacing.budget_s / 2
        return super()._add(state, pair, result)


def take_round(runner: Runner, subject: Subject, check: bool, trace_stem: Path | None) -> Iterator[Placed]:
    return iter(VariantRound(runner, subject, check, trace_stem))
