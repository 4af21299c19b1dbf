"""From a config to jobs, and from their records to tables."""

from pathlib import Path

RESULTS = Path("results")
# `steadybench run` passes its config files this way, as Snakemake's own reader is stricter than ours.
CONFIG_FILES_VARIABLE = "STEADYBENCH_CONFIG_FILES"
# The process id of the Snakemake that starts the steps on this machine.
OWNER_VARIABLE = "STEADYBENCH_OWNER"
