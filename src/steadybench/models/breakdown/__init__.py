"""The suite `breakdown`: where a decode step's time goes."""

ATTENTION, FEED_FORWARD, HEAD, REST = PARTS = ("attention", "feed_forward", "head", "rest")
PART_COLUMNS = tuple(f"{part}_ms" for part in PARTS)
SUM_COLUMN, PROFILER_COLUMN = "pct_of_step", "profiler_pct"
TOLERANCE_PCT = 10  # by which the parts may miss the step
# By engine: what watches its steps.
WATCHERS = {
    **dict.fromkeys(("xla", "native"), f"{__name__}.traced:Watcher"),
    "transformers": f"{__name__}.lapped:Watcher",
}
