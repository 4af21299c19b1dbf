"""Opens a checkpoint in an engine as the workflow would, converting it first, but in this process."""

from steadybench.measure.devices import Device
from steadybench.measure.suite import resolve
from steadybench.models.variants import variants
from steadybench.pipeline.config import parse_config
from steadybench.plugin import PlanContext
from steadybench.plugin.model import opened, opener_of
from steadybench.runner.crew import Bench
from steadybench.runner.products import make_all


def planned(checkpoint, scratch, engine, dtype="float32", device=None, **settings):
    given = {"checkpoints": [str(checkpoint)], "engines": [engine], "dtypes": [dtype]}
    config = parse_config(given | {"engine_settings": {engine: settings}, "random_weights": True})
    (variant,) = variants(PlanContext(config, scratch), device or Device())
    return variant


def open_in(checkpoint, scratch, engine, dtype="float32", **settings):
    """Give tests one `scratch`, and they share its conversions."""
    variant = planned(checkpoint, scratch, engine, dtype, **settings)
    assert variant.outcome is None
    make_all(variant.base, Bench(Device()))
    return opened(opener_of(resolve(variant.base.builder)), variant.base, [], Device())
