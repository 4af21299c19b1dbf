import csv
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from steadybench.pipeline.config import parse_config
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.runner.supervisor import supervise

# Each case notes its start and end in `trail`, and first runs `.luck/<name>` if `<name>.do` exists. These files
# stand for luck, so they are read in ways that do not make them inputs.
CASES = """
import io, os, signal, time
from pathlib import Path
from steadybench import BenchmarkCase, SkipCase
from steadybench.measure.case import Sampling

def note(event, name):
    with open("trail", "a") as trail:
        print(event, name, os.getpid(), os.getppid(), file=trail)

def make(name):
    def setup(params):
        note("start", name)
        if os.access(f"{name}.do", os.F_OK):
            exec(io.FileIO(os.path.join(".luck", name)).read())
    return BenchmarkCase(
        name, "test", ({},), setup, lambda fixture: range(100), sum, modes=["hot_op"],
        sampling=Sampling(warmup=0, repeats=3), check=lambda *seen: not os.access(f"{name}.wrong", os.F_OK),
        statistics=lambda samples: note("end", name) or {"threads_variable": os.environ["OMP_NUM_THREADS"]},
    )

CASES = [make(name) for name in %r]
"""


class Project:
    """A user's folder with quick cases in plain Python."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.results = folder, folder / "results"
        self.config = {"suites": [], "calibrate": False, "rounds": 2}
        self.environment = dict(os.environ)

    def cases(self, *names, file="bench.py"):
        (self.folder / file).write_text(CASES % (names,))
        self.config["cases"] = {"files": sorted(path.name for path in self.folder.glob("*.py"))}

    def on_setup(self, name, code):
        (hidden := self.folder / ".luck" / name).parent.mkdir(exist_ok=True)
        hidden.write_text(code)
        (self.folder / f"{name}.do").touch()

    def plan(self, suite="cases", **options):
        return Planner(parse_config(self.config), self.results, **options).plan(suite)

    def measure(self, suite="cases"):
        """What the workflow does for one table, without Snakemake. Returns the jobs."""
        plan = self.plan(suite)
        for job in sorted(plan.jobs, key=lambda job: (job.subject.timed, job.round)):
            supervise(job, self.results)
        merge(plan.manifest, self.results)
        return plan.jobs

    def start(self, *arguments, **options):
        (self.folder / "settings.json").write_text(json.dumps(self.config))
        command = [sys.executable, "-m", "steadybench", "run", "--configfile", "settings.json", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A shell's background job ignores SIGINT, and would hand that down to a run that must hear Ctrl-C.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes | options)
        finally:
            signal.signal(signal.SIGINT, inherited)

    def run(self, *arguments, code=0):
        process = self.start(*arguments)
        output = process.communicate()[0]
        assert process.returncode == code, output
        return output

    def rows(self, table="cases"):
        with open(self.results / f"{table}.csv", newline="") as file:
            return list(csv.DictReader(file))

    def statuses(self):
        return {row["case"]: row["status"] for row in self.rows()}

    def trail(self):
        """[event, case, worker's pid, supervisor's pid] since the last call."""
        path = self.folder / "trail"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return [line.split() for line in lines]

    def started(self):
        return sorted(name for event, name, *_ in self.trail() if event == "start")

    def wait_for(self, condition):
        deadline = time.monotonic() + 300
        while not (found := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)
        return found

    def hang_once(self, name):
        """Returns a function that waits until the case hangs, and gives its worker's and supervisor's pids."""
        self.on_setup(
            name,
            f"os.remove('{name}.do'); Path('pids').write_text(f'{{os.getpid()}} {{os.getppid()}}'); time.sleep(600)",
        )
        pids = self.folder / "pids"
        pids.unlink(missing_ok=True)
        return lambda: [int(pid) for pid in self.wait_for(lambda: pids.exists() and pids.read_text().split())]


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path / "my project's $HOME é")
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture
def other_project(tmp_path):
    return Project(tmp_path / "other")
