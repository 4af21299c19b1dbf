"""A checkpoint as the plain Hugging Face folder that other libraries' converters expect."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from steadybench.measure.devices import Device
from steadybench.models.engines.hf_transformers import TransformersEngine
from steadybench.plugin.kinds import Source


@contextlib.contextmanager
def staged(source: Source, beside: Path) -> Iterator[Path]:
    """A temporary folder inside `beside`, with config.json and safetensors, and no tokenizer or code.

    They are as transformers saves what our own loader accepted: adapters are merged, wrappers' prefixes are
    gone, and a config without weights has the random ones that the engine `transformers` gives it.
    """
    engine = TransformersEngine(source, "float32", Device())
    engine = TransformersEngine(source, engine.stored_dtype, Device())
    with tempfile.TemporaryDirectory(prefix="staged-", dir=beside) as name:
        folder = Path(name)
        engine.model.generation_config = type(engine.model.generation_config)()
        engine.model.save_pretrained(folder)
        del engine
        yield folder
