"""Does `compare --explain` put the changed function first? Run `python scripts/study-commits/explain.py`.

Each trial commits a library of five functions, gives one of them more work, and compares the two revisions.
docs/reference/explain.md has the method and the figures.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TARGET = 0.9
NAMES = ("parse", "smooth", "project", "score", "merge")
SHARES = (40, 25, 15, 10, 10)  # each function's steps of the whole's 100, in a seeded order
# The imports, one step of work, the pipeline's decorator and the input.
WORK = {
    "python": ("", "for i in range(2000):\n            x = (x * 31 + i) % 1009", "", "1"),
    "numpy": ("import numpy as np", "x = np.sort(np.sin(x))", "", "np.linspace(0, 9, 8000)"),
    "jax": (
        "import jax\nimport jax.numpy as jnp",
        "x = jnp.tanh(x @ x)",
        "@jax.jit\n",
        "jnp.full((128, 128), 0.5)",
    ),
    "torch": ("import torch", "x = torch.tanh(x @ x)", "", "torch.full((128, 128), 0.5)"),
}
BENCH = """\
import library
from steadybench import function_case

CASES = [function_case(library.pipeline, inputs=library.make_input)]
"""
# The kind of work, the steps that are added, and how: within a function, by a new one, or by more calls of one.
PLAN = (
    ("python", 5, "longer"),
    ("numpy", 5, "longer"),
    ("jax", 5, "longer"),
    ("torch", 5, "longer"),
    ("python", 10, "new"),
    ("numpy", 10, "called twice"),
    ("jax", 20, "longer"),
    ("torch", 10, "new"),
    ("python", 20, "noisy"),
    ("numpy", 8, "noisy"),
)


@dataclass(frozen=True)
class Trial:
    kind: str
    added: int
    how: str
    before: str
    after: str
    changed: str
    share: int  # of the whole, that the changed function had


def library(kind: str, steps: dict[str, int], calls: list[str], noisy: str | None) -> str:
    imports, step, decorator, value = WORK[kind]
    parts = [f"import random\n{imports}", f"def make_input():\n    return {value}"]
    for name, count in steps.items():
        amount = f"random.randint({count // 2}, {3 * count // 2})" if name == noisy else count
        parts.append(f"def {name}(x):\n    for _ in range({amount}):\n        {step}\n    return x")
    body = "".join(f"    x = {name}(x)\n" for name in calls)
    return "\n\n\n".join([*parts, f"{decorator}def pipeline(x):\n{body}    return x\n"])


def trial(seed: int) -> Trial:
    """A noisy trial's largest function does half to one and a half times its work, at random, on both sides."""
    kind, added, how = PLAN[seed % len(PLAN)]
    chance = random.Random(seed)
    steps = dict(zip(NAMES, chance.sample(SHARES, len(SHARES)), strict=True))
    noisy = max(steps, key=steps.__getitem__) if how == "noisy" else None
    able = [name for name in NAMES if name != noisy and (how != "called twice" or steps[name] == added)]
    changed = "validate" if how == "new" else chance.choice(able)
    later = {changed: 0} | steps  # it goes first, which moves the others' lines
    later[changed] += 0 if how == "called twice" else added
    calls = [*NAMES, changed] if how in ("new", "called twice") else list(NAMES)
    before, after = library(kind, steps, list(NAMES), noisy), library(kind, later, calls, noisy)
    return Trial(kind, added, how, before, after, changed, steps.get(changed, 0))


def run(own: Trial, budget_s: float) -> dict:
    """The point's object from `--json`."""
    with tempfile.TemporaryDirectory(prefix="study-explain-") as name:
        folder = Path(name)
        (folder / "bench.py").write_text(BENCH)
        (folder / "library.py").write_text(own.before)
        author = ("-c", "user.name=study", "-c", "user.email=study@example.com", "-c", "commit.gpgsign=false")
        for arguments in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Before")):
            subprocess.run(["git", *arguments], cwd=folder, check=True)
        (folder / "library.py").write_text(own.after)
        command = [
            sys.executable,
            "-m",
            "steadybench",
            "compare",
            "bench.py",
            "--revisions",
            "HEAD",
            "--explain",
        ]
        done = subprocess.run(
            [*command, "--budget", str(budget_s), "--json", "-"], cwd=folder, capture_output=True, text=True
        )
    if done.returncode not in (0, 1) or not done.stdout:
        raise SystemExit(f"steadybench compare failed:\n{done.stderr}")
    return json.loads(done.stdout)[0]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="study-commits/explain.py", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(len(PLAN)), help="default: 0 to 9")
    parser.add_argument("--budget", type=float, default=7, help="of each comparison, in seconds")
    args = parser.parse_args(arguments)
    print("| Work | Change | Its share before | Verdict | First | Stands out | Explained | Time |")
    print("|---|---|---|---|---|---|---|---|")
    right = 0
    for own in map(trial, args.seeds):
        start = time.monotonic()
        point = run(own, args.budget)
        why = point["explanation"] or {}
        first = next(iter(why.get("functions", ())), {"name": why.get("note") or point["note"]})
        right += first["name"] == own.changed
        cells = [
            own.kind,
            f"+{own.added}%, {own.how}",
            f"{own.share}%",
            f"{point['verdict']}, {point['ratio'] or 0:.3f}",
            "right" if first["name"] == own.changed else f"wrong: {first['name']}",
            "yes" if first.get("stands_out") else "no",
            f"{why['explained_ms'] / why['difference_ms']:.0%}" if why.get("difference_ms") else "",
            f"{time.monotonic() - start:.0f} s",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(
        f"\nThe changed function was first in {right} of {len(args.seeds)} trials. The target is {TARGET:.0%}."
    )
    return int(right < TARGET * len(args.seeds))


if __name__ == "__main__":
    sys.exit(main())
