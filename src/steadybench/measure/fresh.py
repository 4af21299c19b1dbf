"""A point's inputs, and how each call gets fresh ones if a call changes them."""

from collections.abc import Callable, Iterator
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure import outputs, pieces
from steadybench.measure.case import BenchmarkCase, Params
from steadybench.measure.pieces import Piece
from steadybench.measure.sampler import Timer
from steadybench.measure.snapshot import Snapshot, is_cache_fill
from steadybench.measure.timers import refreshing_timer

RESTORED = "the call changes its inputs, so they are restored before each call, untimed"
REMADE = "each call gets inputs that are made anew, untimed"
SLOW_CALL_S = 0.01  # a slower call is not made again just to learn something
SAME_TIME_SHARE = 0.8
_END = object()


def cannot_renew(of: type) -> BenchmarkError:
    return BenchmarkError(
        f"the call changes or uses up an input ({of.__name__}) that cannot be renewed, so later calls "
        "would not do the same work. Make a new one each time in `inputs` or `setup`, or pass "
        "fresh_inputs=False if its state is meant to carry on."
    )


def _is_used_up(value: Any) -> bool:
    return isinstance(value, Iterator) and next(value, _END) is _END


class Inputs:
    """`fixture` and `prepared`. Outside `hot_op` a call prepares for itself, so only the fixture is watched."""

    def __init__(self, case: BenchmarkCase, params: Params, mode: str, watched: bool) -> None:
        self._case, self._params, self.hot = case, params, mode == "hot_op"
        self._restored: list[Piece] = []
        self._remake: Callable[[Inputs], object] | None = None
        self._streams: list[Any] = []  # iterators that cannot be renewed, but had more to give
        self.used = False  # whether a call has had them
        self.moves_on = False  # whether they hold state that is meant to
        self.filled: list[Piece] = []  # their caches that the first call filled
        self.note, self._may_be_outputs = "", False
        self.fixture: Any = None
        self.prepared: Any = None
        self._snapshot: Snapshot | None = None  # until the call that it precedes has been looked at
        if watched:
            self._snapshot = self._watch(thorough=False)
        else:
            self.make()

    @property
    def renews(self) -> bool:
        return bool(self._restored or self._remake)

    @property
    def are_remade(self) -> bool:
        return self._remake is not None

    @property
    def carry_on(self) -> bool:
        return bool(self._streams)

    @property
    def held_bytes(self) -> int:
        return sum(piece.held_bytes for piece in self._restored)

    def make(self, setup: Callable[[Any], Any] | None = None, prepare: bool = True) -> None:
        self.tidy()
        self.fixture = self.prepared = None  # so that two are never held at once
        self.fixture = (setup or self._case.setup)(self._params)
        self.prepared = self._case.prepare(self.fixture) if prepare else None
        outputs.wait((self.fixture, self.prepared))

    def _watch(self, thorough: bool) -> Snapshot:
        self.make(prepare=self.hot)
        snapshot = Snapshot({"fixture": self.fixture, "prepared": self.prepared}, thorough)
        if not self.hot:
            self._prepare()
        return snapshot

    def _set_up(self) -> None:
        self.make(self._case.setup_again, prepare=self.hot)

    def _prepare(self) -> None:
        self.prepared = None
        self.prepared = self._case.prepare(self.fixture)
        outputs.wait(self.prepared)

    def tidy(self) -> None:
        """Put back what can be, since other points may share it."""
        if self._snapshot is not None and self.used:  # the first call failed
            changed, self._snapshot = self._snapshot.changed(), None
            self._restored = [piece for piece in changed if piece.restorable()]
        if self.used:
            for piece in self._restored:
                piece.restore()
        self.used = False

    def refresh(self, for_check: bool = False) -> None:
        """Before each call."""
        self.tidy()
        if self._remake is not None and for_check:
            self.make(prepare=self.hot)
        elif self._remake is not None:
            self._remake(self)
        self.used = True

    def timer(self, inner: Timer) -> Timer:
        """`inner`, with fresh inputs for each call."""
        refreshing, chosen = refreshing_timer(inner, self.refresh, self.tidy), None

        def unrestored(calls: int) -> float:
            self.used = True
            return inner(calls)

        def timer(calls: int) -> float:
            nonlocal chosen
            seconds = (chosen or refreshing)(calls)
            if chosen is None:
                needless = seconds / calls < SLOW_CALL_S and self._are_overwritten(inner)
                chosen = unrestored if needless else refreshing
            return seconds

        return timer

    def _are_overwritten(self, timer: Timer) -> bool:
        """Whether a call writes the same, and as slowly, over its last output. Restoring would only cool caches."""
        arrays = [piece for piece in self._restored if isinstance(piece, pieces.Array)]
        if self.note or not self._may_be_outputs or len(arrays) < len(self._restored):
            return False
        fresh_s, again_s, sums = list[float](), list[float](), set()
        for _ in range(3):
            self.refresh()
            for readings in (fresh_s, again_s):
                readings.append(timer(1))
                sums.add(tuple(piece.checksum() for piece in arrays))
        self.tidy()
        return len(sums) == 1 and min(again_s) > SAME_TIME_SHARE * min(fresh_s)

    def require_more(self) -> None:
        for stream in filter(_is_used_up, self._streams):
            raise cannot_renew(type(stream))

    def settle(self, call: Callable[[], object]) -> None:
        """After the first call: find what it changed, and the cheapest way to undo that. It may `call` again."""
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None:
            return
        changed, forced = snapshot.changed(), self._case.fresh_inputs is True
        marked = len(changed) == 1 and changed[0].was_marked()  # many marks are a traversal's
        self.moves_on = marked or bool(snapshot.moving)
        if not forced and (marked or all(map(is_cache_fill, changed))):
            self.filled = changed
            return
        self._restored = [piece for piece in changed if piece.restorable()]
        lost = [piece for piece in changed if not piece.restorable() or id(piece) in snapshot.sampled]
        self._describe(changed, snapshot)
        if forced or any(not (piece.restorable() or piece.lacks_copy) for piece in lost):
            self._settle_on_remaking(lost, changed, forced)
        elif lost or snapshot.sampled:
            del snapshot, changed
            self._look_thoroughly(lost, call)

    def _describe(self, changed: list[Piece], snapshot: Snapshot) -> None:
        arrays = [piece for piece in snapshot.pieces if isinstance(piece, pieces.Array | pieces.DeviceTensor)]
        self._may_be_outputs = len(changed) < len(arrays) or all(piece.blank for piece in changed)
        self.note = RESTORED if any(map(_needs_remark, changed)) else ""

    def _look_thoroughly(self, lost: list[Piece], call: Callable[[], object]) -> None:
        """The first look had no copy of what changed, or saw only a part of it."""
        self.tidy()
        self._restored = []
        snapshot = self._watch(thorough=True)
        for piece in lost:
            if id(piece.value) in snapshot.seen and (piece.restorable() or piece.changed()):
                raise cannot_renew(type(piece.value))
        first = type(lost[0].value) if lost else None
        lost.clear()
        self._snapshot, self.used = snapshot, True
        call()
        self._snapshot, changed = None, snapshot.changed()
        self._restored = [piece for piece in changed if piece.restorable()]
        self._describe(changed, snapshot)
        if first and not changed:  # the new inputs lie in the memory of the old, as a view of a global does
            raise cannot_renew(first)
        if spent := [piece for piece in changed if not piece.restorable()]:
            self._settle_on_remaking(spent, changed, forced=False)

    def _settle_on_remaking(self, lost: list[Piece], changed: list[Piece], forced: bool) -> None:
        only_prepared = self.hot and not forced and all(piece.name == "prepared" for piece in changed)
        for remake in [Inputs._prepare, Inputs._set_up] if only_prepared else [Inputs._set_up]:
            self.tidy()
            remake(self)
            seen = Snapshot({"": (self.fixture, self.prepared)}, copies=False).seen
            stale = [piece for piece in lost if id(piece.value) in seen and piece.changed()]
            if not stale:
                break
        for piece in stale:
            endless = isinstance(piece.value, Iterator) and not isinstance(piece, pieces.File | pieces.Pipe)
            if _is_used_up(piece.value) if endless else piece.sure:
                raise cannot_renew(type(piece.value))
            self._streams.append(piece.value)
        if forced or any(id(piece.value) not in seen for piece in changed):
            self._restored = [piece for piece in self._restored if id(piece.value) in seen]
            self._remake, self.note = remake, REMADE
        elif not self._restored:
            self.note = ""


def _needs_remark(changed: Piece) -> bool:
    """An array that is written over may be an output."""
    if isinstance(changed, pieces.Array):
        return changed.was_reordered()
    return not isinstance(changed, pieces.DeviceTensor)
