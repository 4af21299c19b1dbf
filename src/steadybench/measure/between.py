"""What a worker does between points. Each public function answers a `Worker.call`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from steadybench.measure.loaded import Loaded, Names
from steadybench.measure.outcome import outcome_of
from steadybench.measure.shared_state import SharedState
from steadybench.measure.watch import TOO_MANY, Watch
from steadybench.measure.worker import Session


@dataclass
class _Between:
    is_users: bool
    loaded: Loaded | None
    state: SharedState | None = None
    told: Names = field(default_factory=dict)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for listener in (self.loaded, self.state):
                if isinstance(listener, Watch | SharedState):
                    stack.enter_context(listener.listening())
            yield


def begin(session: Session, home: str | None, ignored: list[str] | None) -> None:
    """Before the load. Without `ignored`, nobody wants to know what is loaded."""
    loaded = None if ignored is None else Watch(home, ignored) if home else Loaded(ignored)
    between = session.state[__name__] = _Between(bool(home), loaded)
    session.untimed = between.listening


def settle(session: Session) -> dict[str, Any]:
    """After the load and after each point: all that was `used`, if that has changed, and whether it is `spoilt`."""
    between, remarks, spoilt = session.state[__name__], [], False
    failure = None
    try:
        session.held.close()
    except Exception as error:
        failure = outcome_of(error)
    if between.state:
        remarks, spoilt = between.state.restore(), between.state.is_spoilt()
    elif between.is_users:
        has_own_threads = any("THREADS" in name for name in session.subject.environment)  # as under --env
        between.state = SharedState(None if has_own_threads else session.device.thread_count)
    told, between.told = between.told, between.loaded.names() if between.loaded else {}
    remarks += [TOO_MANY] if isinstance(between.loaded, Watch) and between.loaded.is_full else []
    used = None if told == between.told else between.told
    return {"used": used, "remarks": remarks, "spoilt": spoilt, "failure": failure}
