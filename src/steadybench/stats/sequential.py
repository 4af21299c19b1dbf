"""An interval for a mean that may be looked at after every new value.

The risk of ever missing the true mean is divided in advance. The looks at two, three and four values are plain
t intervals with a share each. All later looks share the rest: there the evidence against a mean is the
likelihood ratio of the t statistic, averaged over sizes of effect. For independent normal values that is a
martingale, so by Ville's inequality the chance that it ever reaches 1 / risk is at most that risk.

One wild value would hold a t interval open for dozens more, so from six values on the extremes are trimmed.
That makes the bound approximate; the tests check it by simulation, with wild and with skewed values.
"""

import functools
import math
from collections.abc import Sequence
from statistics import fmean, stdev

# The martingale needs five values or so to be of use, and a glaring difference should not have to wait.
EARLY_SHARES = {2: 0.1, 3: 0.15, 4: 0.1}
LATER_SHARE = 1 - sum(EARLY_SHARES.values())
# (weight, spread of the effect in standard deviations): effects that take some 5 to 50 values to see.
EFFECT_MIXTURE = ((0.5, 1.5), (0.4, 4.0), (0.1, 30.0))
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


@functools.cache
def critical_t(count: int, risk: float) -> float:
    """The interval's half width in standard errors; infinite if so few values can show nothing."""
    from scipy.special import stdtrit

    if count in EARLY_SHARES:
        return -float(stdtrit(count - 1, EARLY_SHARES[count] * risk / 2))
    needed = 1 / (LATER_SHARE * risk)
    if count < 2 or _evidence(MAX_CRITICAL_T, count) < needed:
        return math.inf
    low, high = 1.0, MAX_CRITICAL_T
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _evidence(middle, count) < needed else (low, middle)
    return high


def _trimmed(count: int) -> int:
    return (count - 1) // TRIM_EVERY


def half_width(count: int, deviation: float, risk: float) -> float:
    """Tukey and McLaughlin's error of a trimmed mean, from the deviation of the winsorized values."""
    kept = count - 2 * _trimmed(count)
    if kept < 2:
        return math.inf
    return critical_t(kept, risk) * deviation * math.sqrt((count - 1) / (kept * (kept - 1)))


def centre_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """The trimmed mean and the winsorized standard deviation, which is 0 for a single value."""
    cut = _trimmed(len(values))
    kept = sorted(values)[cut : len(values) - cut]
    return fmean(kept), stdev([kept[0]] * cut + kept + [kept[-1]] * cut) if len(values) > 1 else 0.0
