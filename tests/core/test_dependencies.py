"""The three lists of dependencies stay in step."""

import re
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ON_CONDA = {"matplotlib-base": "matplotlib", "msgpack-python": "msgpack", "pytorch-cpu": "torch"}


def names(requirements):
    found = (re.match(r"[\w-]*", each)[0].lower().replace("_", "-") for each in requirements)
    return {ON_CONDA.get(name, name) for name in found}


def test_every_dependency_is_pinned_and_in_the_conda_environment():
    needed = names(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    *conda, rest = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    assert not needed - names([*conda, *rest["pip"]])
    assert needed - names((ROOT / "constraints.txt").read_text().splitlines()) <= {"packaging"}
