"""The user's own model: any torch, JAX or NumPy code behind a file that the config names as its `adapter`.

LoRA adapters are another matter: see `models.adapters`.
"""

from steadybench.plugin.kinds import Source

OWN = "own"  # its format, and its `engine` in the tables


def is_own(source: Source | None) -> bool:
    """Such a source has the adapter as its `config_path`, and the model's `path` in its config."""
    return source is not None and source.format == OWN
