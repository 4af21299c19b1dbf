"""Seeded throw-away repositories, in which one commit adds 5% of real work and the others make harmless edits."""

import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

COMMITS = 16  # after the first
STEPS, EXTRA_STEPS = 100, 5
# A step changes nothing that the one before it has not, so every commit gives the same output.
WORK = {
    "python": """
def prepare():
    return list(range(500))


def step(numbers):
    total = 0
    for number in numbers:
        total += number * number
    return total


def run(numbers):
    for _ in range(STEPS):
        total = step(numbers)
    return total
""",
    "numpy": """
import numpy as np


def prepare():
    return np.random.default_rng(0).standard_normal(4000)


def step(values):
    return np.sort(np.tanh(values))


def run(values):
    for _ in range(STEPS):
        result = step(values)
    return result
""",
    "jax": """
import jax
import numpy as np


def prepare():
    centring = np.eye(112, dtype=np.float32) - np.float32(1 / 112)
    return jax.device_put((centring, np.random.default_rng(0).standard_normal((112, 112), np.float32)))


@jax.jit
def run(arrays):
    return jax.lax.fori_loop(0, STEPS, lambda _, value: arrays[0] @ value, arrays[1])
""",
}
BENCH = """from steadybench import function_case

import work

CASES = [function_case(work.run, inputs=lambda: (work.prepare(),), name="run")]
"""
WORDS = ("total", "limit", "scale", "label", "offset", "window", "count", "weight")


@dataclass(frozen=True)
class Repository:
    folder: Path
    commits: list[str]  # the oldest first
    culprit: str | None


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=Study", "-c", "user.email=study@example.org", "-c", "commit.gpgsign=false"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def _harmless_edit(files: dict[str, str], chance: random.Random, number: int) -> str:
    """Most change the timed module, and so where its code and data lie in memory. Returns the commit's subject."""
    name = f"{chance.choice(WORDS)}_{number}"
    kind = chance.choice(("function", "table", "comment", "readme"))
    if kind == "function":
        files["work.py"] += f"\n\ndef {name}(value):\n    return value * {chance.randrange(2, 99)}\n"
        return f"Add {name}"
    if kind == "table":
        files["work.py"] = f"{name.upper()} = list(range({chance.randrange(10, 3000)}))\n{files['work.py']}"
        return f"Add the table {name.upper()}"
    if kind == "comment":
        files["work.py"] = (
            f"# {' '.join(chance.choices(WORDS, k=chance.randrange(2, 12)))}\n{files['work.py']}"
        )
        return "Explain the module"
    files["README.md"] += f"\nSee {name}.\n"
    return "Extend the README"


def make(folder: Path, workload: str, seed: int, slowed: bool) -> Repository:
    chance = random.Random(f"{workload} {seed}")
    place = chance.randint(1, COMMITS) if slowed else None
    files = {"bench.py": BENCH, "work.py": f"STEPS = {STEPS}\n{WORK[workload]}", "README.md": "# Work\n"}
    folder.mkdir()
    git(folder, "init", "--quiet")
    commits = []
    for number in range(COMMITS + 1):
        if number == place:
            files["work.py"] = files["work.py"].replace(f"STEPS = {STEPS}", f"STEPS = {STEPS + EXTRA_STEPS}")
            subject = "Take a few more steps"
        else:
            subject = _harmless_edit(files, chance, number) if number else "Start"
        for name, text in files.items():
            (folder / name).write_text(text)
        git(folder, "add", ".")
        git(folder, "commit", "--quiet", "--no-verify", "-m", subject)
        commits.append(git(folder, "rev-parse", "HEAD"))
    return Repository(folder, commits, commits[place] if place else None)
