"""Keeps JAX's CUDA plug-in out of a CPU worker. JAX loads it whatever the platform, at 300 MB of a row's memory."""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

_PLUGINS = ("jax_plugins.xla_cuda12", "jax_plugins.xla_cuda13", "jax_cuda12_plugin", "jax_cuda13_plugin")


def hide_from_cpu_worker() -> None:
    """Before JAX is imported. Each gets an empty stand-in, as JAX would warn of one that it could not import."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        for name in _PLUGINS:
            empty = module_from_spec(ModuleSpec(name, None, is_package=True))
            vars(empty)["initialize"] = lambda: None
            sys.modules.setdefault(name, empty)
