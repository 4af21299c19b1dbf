"""The package's floors: see docs/reference/development.md."""

import subprocess
import sys

import pytest

from steadybench.files.bundle import PACKAGE
from steadybench.runner.code import python_outline

FLOORS = [
    ["errors"],
    ["files"],
    ["stats", "toolchain", "traces"],
    ["records"],
    ["measure"],
    ["plugin"],
    ["runner", "report"],
    ["models", "sparse", "matmul", "hat", "cases", "calibration", "explain"],
    ["pipeline", "compare"],
    ["doctor"],
    ["cli"],
]
FLOOR = {name: number for number, names in enumerate(FLOORS) for name in names}


@pytest.mark.parametrize(
    "package", [path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()]
)
def test_a_package_imports_only_from_the_floors_below(package):
    imported = {
        name.split(".")[1] for path in (PACKAGE / package).rglob("*.py") for name in python_outline(path)[1]
    }
    assert [name for name in imported - {package} if FLOOR[name] >= FLOOR[package]] == []


def test_planning_imports_no_heavy_library(tmp_path):
    code = """
import sys
from pathlib import Path
from steadybench.pipeline import config, dag, plan, registry
settings = config.parse_config({})
planner = plan.Planner(settings, Path("results"))
assert all(planner.plan(suite).jobs for suite in registry.enabled_suites(settings))
print(sorted({"jax", "torch", "pandas", "matplotlib", "scipy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "[]"
