"""An interval for a mean that may be looked at after every new value.

The risk of ever missing the true mean is divided in advance. The looks at two, three and four values are plain
t intervals with a share each. All later looks have one share between them: there the evidence against a mean is the
likelihood ratio of the t statistic, averaged over sizes of effect. For independent normal values that is a
martingale, so by Ville's inequality the chance that it ever reaches 1 / risk is at most that risk.
One more share is for the last look, when time has run out: the values did not choose that moment, so a plain t
interval holds there.

One wild value would hold a t interval open for dozens more, so from seven values on the extremes are trimmed.
That makes the bound approximate; the tests check it by simulation, with wild and with skewed values.
"""

import functools
import math
from collections.abc import Sequence
from statistics import fmean, stdev

# The martingale needs five values or so to be of use, and a glaring difference should not have to wait.
EARLY_SHARES = {2: 0.02, 3: 0.08, 4: 0.05}
LAST_SHARE = 0.4
LATER_SHARE = 1 - LAST_SHARE - sum(EARLY_SHARES.values())
# (weight, spread of the effect in standard deviations): effects that take some 5 to 200 values to see.
EFFECT_MIXTURE = ((0.4, 0.4), (0.4, 1.5), (0.15, 4.0), (0.05, 30.0))
TRIM_EVERY = 5  # of this many values, one is trimmed at each end
MAX_CRITICAL_T = 1e6
BISECTIONS = 40
MAX_EXPONENT = 700  # beyond it, exp overflows


def _evidence(t: float, count: int) -> float:
    spread = t * t / (count - 1)
    total = 0.0
    for weight, effect in EFFECT_MIXTURE:
        shrink = 1 / (1 + count * effect**2)
        exponent = count / 2 * (math.log1p(spread) - math.log1p(shrink * spread))
        total += weight * math.sqrt(shrink) * math.exp(min(exponent, MAX_EXPONENT))
    return total


def _plain_t(count: int, risk: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(count - 1, risk / 2))


@functools.cache
def critical_t(count: int, risk: float) -> float:
    """The interval's half width in standard errors; infinite if so few values can show nothing."""
    if count in EARLY_SHARES:
        return _plain_t(count, EARLY_SHARES[count] * risk)
    needed = 1 / (LATER_SHARE * risk)
    if count < 2 or _evidence(MAX_CRITICAL_T, count) < needed:
        return math.inf
    low, high = 1.0, MAX_CRITICAL_T
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _evidence(middle, count) < needed else (low, middle)
    return high


def _trimmed(count: int) -> int:
    """Never down to the count of an early look, whose share would then be spent twice."""
    return max(0, min((count - 1) // TRIM_EVERY, (count - max(EARLY_SHARES) - 1) // 2))


def _kept(count: int) -> int:
    return count - 2 * _trimmed(count)


def standard_error(count: int, deviation: float) -> float:
    """Tukey and McLaughlin's error of a trimmed mean, from the deviation of the winsorized values."""
    kept = _kept(count)
    return deviation * math.sqrt((count - 1) / (kept * (kept - 1))) if kept > 1 else math.inf


def half_width(count: int, deviation: float, risk: float) -> float:
    return critical_t(_kept(count), risk) * standard_error(count, deviation)


def plain_half_width(count: int, deviation: float, risk: float) -> float:
    """Student's, which makes no allowance for looking again."""
    return _plain_t(_kept(count), risk) * standard_error(count, deviation) if count > 1 else math.inf


def last_half_width(count: int, deviation: float, risk: float) -> float:
    """For one look only, at a moment that the values did not choose."""
    return plain_half_width(count, deviation, LAST_SHARE * risk)


def centre_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """The trimmed mean and the winsorized standard deviation, which is 0 for a single value."""
    cut = _trimmed(len(values))
    kept = sorted(values)[cut : len(values) - cut]
    return fmean(kept), stdev([kept[0]] * cut + kept + [kept[-1]] * cut) if len(values) > 1 else 0.0
