"""The defaults that the command and the workflow's head-to-head jobs share."""

DEFAULT_BUDGET_S = 60.0
DEFAULT_THRESHOLD_PERCENT = 2.0
DEFAULT_MEMORY_THRESHOLD_PERCENT = 10.0
MEMORY_FLOOR_MB = 32.0  # a smaller change counts as none: allocators and compilers keep that much by chance
CALL_MEMORY_FLOOR_MB = 2  # the same for the peak of one call, which varies far less
