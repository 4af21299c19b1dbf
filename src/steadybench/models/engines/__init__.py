"""Engines: ways to run a checkpoint. Each module has a `build(subject, device)` for the worker."""

# Each engine's module, and the libraries whose versions decide its results.
ENGINES = {
    "xla": ("steadybench.models.engines.xla", ("jax", "jaxlib", "flax")),
    "transformers": ("steadybench.models.engines.hf_transformers", ("torch", "transformers")),
    "native": ("steadybench.models.engines.native.engine", ("jax", "jaxlib", "flax")),
}
