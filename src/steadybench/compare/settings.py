"""The defaults that the command and the workflow's head-to-head jobs share."""

import math
from typing import Any

DEFAULT_BUDGET_S = 60.0
DEFAULT_THRESHOLD_PERCENT = 2.0
DEFAULT_MEMORY_THRESHOLD_PERCENT = 10.0
MEMORY_FLOOR_MB = 32.0  # a smaller change counts as none: allocators and compilers keep that much by chance


def percent(value: Any) -> float:
    """2, "2" or "2%"."""
    try:
        amount = math.nan if isinstance(value, bool) else float(str(value).strip().removesuffix("%"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"expected a percentage of 0 or more, such as 2, got {value!r}")
    return amount
