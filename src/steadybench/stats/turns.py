"""When a pair has had enough turns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from steadybench.stats.samples import median_error

# Each is (share of the usual time spent, turns taken, the ratio's error as a share of the aim). A pair ends once
# it meets all three of any.
ENDINGS = ((0.0, 12, 0.17), (0.5, 6, 0.5), (1.0, 2, 1.0), (2.5, 2, math.inf))


@dataclass(frozen=True)
class TurnLimits:
    max_usual_s: float
    min_turns: int = 2
    aim: float = 0.012  # processes differ by as much, so a finer ratio would cost time that buys another pair

    def are_met(self, a_times: Sequence[float], b_times: Sequence[float], share_spent: float) -> bool:
        count, error = len(a_times), median_error([b / a for a, b in zip(a_times, b_times, strict=True)])
        return count >= self.min_turns and any(
            share_spent >= share and count >= turns and error <= most * self.aim
            for share, turns, most in ENDINGS
        )
