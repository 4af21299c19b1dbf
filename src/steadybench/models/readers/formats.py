"""The readers by format. `source.FORMATS` recognises a format's folders."""

from __future__ import annotations

from steadybench.models.readers import dantinox, huggingface
from steadybench.models.readers.random_weights import random_model
from steadybench.models.readers.stored import StoredModel
from steadybench.models.source import Source

# Each has `architecture(config path, config)` and `read(config path, config, weight files)`.
READERS = {"dantinox": dantinox, "huggingface": huggingface}


def read_model(source: Source) -> StoredModel:
    """Checks the names and shapes of all weights, but leaves their values on disk."""
    reader = READERS[source.format]
    if not source.weight_files:
        return random_model(reader.architecture(source.config_path, source.config))
    return reader.read(source.config_path, source.config, source.weight_files)
