"""From a config to jobs, and from their records to tables."""

from pathlib import Path

RESULTS = Path("results")
# `steadybench run` passes its config files this way, as Snakemake's own reader is stricter than ours.
CONFIG_FILES_VARIABLE = "STEADYBENCH_CONFIG_FILES"
# `steadybench bench` passes its settings this way, as JSON. The run then writes records, but no tables.
BENCH_VARIABLE = "STEADYBENCH_BENCH"
# The process id of the Snakemake that starts the steps on this machine.
OWNER_VARIABLE = "STEADYBENCH_OWNER"


def job_file(results: Path, name: str) -> Path:
    return results / "work" / "jobs" / f"{name}.json"


def made_file(output: Path) -> Path:
    """What a table, plot or page was last made from."""
    return output.parent / "work" / "made" / f"{output.name}.json"
