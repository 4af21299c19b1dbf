import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

LLAMA = {"model_type": "llama", "vocab_size": 53, "hidden_size": 24, "intermediate_size": 35}
LLAMA |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA |= {"max_position_embeddings": 64, "rope_theta": 50.0}
LAYER = {"input_layernorm": (24,), "post_attention_layernorm": (24,), "mlp.down_proj": (24, 35)}
LAYER |= {f"self_attn.{name}_proj": (24 if name in "qo" else 12, 24) for name in "qkvo"}
LAYER |= {"mlp.gate_proj": (35, 24), "mlp.up_proj": (35, 24)}
SHAPES = {"model.embed_tokens": (53, 24), "model.norm": (24,), "lm_head": (53, 24)}
SHAPES |= {f"model.layers.{index}.{name}": shape for index in (0, 1) for name, shape in LAYER.items()}


class User:
    """A folder outside the checkout. Plug-ins are found once in a process, so each command gets a new one."""

    def __init__(self, folder):
        self.folder, self.site = folder, folder / "site-packages"
        self.site.mkdir()
        self.config = {"calibrate": False, "rounds": 1}

    def package(self, module, code, **groups):
        """Installs one module. Each of `groups` maps entry points' names to its attributes."""
        (self.site / f"{module}.py").write_text(code)
        (info := self.site / f"{module}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        with open(info / "entry_points.txt", "w") as file:
            for group, points in groups.items():
                print(f"[steadybench.{group}]", file=file)
                file.writelines(f"{name} = {module}:{attribute}\n" for name, attribute in points.items())

    def llama(self, name, **changes):
        (folder := self.folder / "runs" / name).mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(LLAMA | changes))
        random = np.random.default_rng(0)
        weights = {
            f"{name}.weight": random.normal(len(shape) == 1, 0.25, shape).astype(np.float32)
            for name, shape in SHAPES.items()
        }
        save_file(weights, folder / "model.safetensors")
        return folder

    def python(self, *arguments):
        """Requires exit status 0, and returns all that was printed."""
        (self.folder / "settings.json").write_text(json.dumps(self.config))
        path = os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    def run(self, *arguments):
        return self.python("-m", "steadybench", "run", *arguments, "--configfile", "settings.json")

    def rows(self, table):
        with open(self.folder / "results" / f"{table}.csv", newline="") as file:
            return list(csv.DictReader(file))


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture(scope="module")
def module_user(tmp_path_factory):
    return User(tmp_path_factory.mktemp("user"))
