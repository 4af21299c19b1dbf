"""DantinoX's benchmark API: the workflow's own jobs and summary, run in turn and without a cache."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from steadybench.errors import BenchmarkError
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.derive import apply
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.registry import TABLES
from steadybench.report.tables import write_table
from steadybench.runner.supervisor import supervise

PathLike = str | os.PathLike[str]


def _summary(folders: Sequence[Path], settings: dict[str, Any]) -> pd.DataFrame:
    for folder in folders:
        if not folder.is_dir():
            raise BenchmarkError(f"{folder}: no such folder. Give the path of a run, or of a folder of runs.")
    summary = TABLES["summary"]
    config = parse_config(
        {"checkpoints": [str(folder) for folder in folders], "calibrate": False, **settings}
    )
    with tempfile.TemporaryDirectory(prefix="steadybench-") as temporary:
        planner = Planner(config, Path(temporary))
        plans = [planner.plan(suite) for suite in summary.tables]
        jobs = sorted(planner.jobs.values(), key=lambda job: (job.subject.timed, job.round))
        for number, job in enumerate(jobs, 1):
            print(f"[{number}/{len(jobs)}] {job.title}", file=sys.stderr, flush=True)
            supervise(job, planner.results)
        for plan in plans:
            merge(plan.manifest, planner.results)
        return apply(summary, planner.results, summary.tables, {})


def benchmark_run(path: PathLike, **settings: Any) -> dict[str, Any]:
    """One run's row of `summary.csv`. `settings` are config keys, such as `rounds=1`."""
    summary = _summary([Path(path)], settings)
    if len(summary) != 1:
        raise BenchmarkError(f"{path}: gives {len(summary)} rows, not one. Use BenchmarkRunner for several.")
    return summary.to_dict("records")[0]


class BenchmarkRunner:
    def __init__(
        self,
        runs_dir: PathLike = "runs",
        *,
        seq_lens: Sequence[int] | None = None,
        batch_sizes: Sequence[int] | None = None,
        **settings: Any,
    ) -> None:
        """`seq_lens` are the decode contexts. `settings` are config keys, such as `rounds=1`."""
        self.runs_dir, self.seq_lens, self.batch_sizes = Path(runs_dir), seq_lens, batch_sizes
        self._settings = settings

    def run(self, run_names: Sequence[str] | None = None, *, out_csv: PathLike | None = None) -> pd.DataFrame:
        """A row for each named run, by default all. A run that fails is a row with its status and cause."""
        if not self.runs_dir.is_dir():
            raise BenchmarkError(f"{self.runs_dir}: no such folder. Give the folder that holds the runs.")
        settings = dict(self._settings)
        for section, key, values in (
            ("decode", "contexts", self.seq_lens),
            ("batch", "sizes", self.batch_sizes),
        ):
            if values is not None:
                settings[section] = {**settings.get(section, {}), key: list(values)}
        names = [run_names] if isinstance(run_names, str) else run_names
        summary = _summary(
            [self.runs_dir] if names is None else [self.runs_dir / name for name in names], settings
        )
        if out_csv is not None:
            write_table(Path(out_csv), summary)
        return summary
