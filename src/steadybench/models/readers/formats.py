"""A checkpoint's model, through the reader that its format names."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module

from steadybench.errors import Unsupported
from steadybench.models.architecture import Architecture
from steadybench.models.readers import huggingface
from steadybench.models.readers.hf_support import quantisation
from steadybench.models.readers.random_weights import random_model
from steadybench.models.readers.stored import StoredModel
from steadybench.plugin.kinds import Source


def read_architecture(source: Source) -> Architecture:
    if source.reader is None and source.ready_made:
        sign = quantisation(source.config)
        raise Unsupported(
            f"{source.weight_files[0]}: its format is {source.format}{f' ({sign})' if sign else ''}, which "
            "steadybench's own decoder does not read. Give the model that it was made from."
        )
    if source.reader is None:
        raise Unsupported(f"the format {source.format} has no reader for steadybench's own decoder")
    return import_module(source.reader).architecture(source.config_path, source.config)


def read_model(source: Source) -> StoredModel:
    """Checks the names and shapes of all weights, but leaves their values on disk."""
    if source.reader is None or not source.weight_files:
        model = read_architecture(source)
        if source.format == "huggingface":
            huggingface.require_as_meant(source.config_path, source.config)
        return _within_reach(random_model(model))
    reader = import_module(source.reader)
    return _within_reach(reader.read(source.config_path, source.config, source.weight_files))


def _within_reach(stored: StoredModel) -> StoredModel:
    """Past LongRoPE's switch, no cache of a shorter sequence is valid. Other engines may go further."""
    model = stored.architecture
    longest = model.rotary.longest if model.rotary else None
    if longest is None or longest >= model.max_context:
        return stored
    note = f"LongRoPE changes its factors beyond {longest} tokens, so `xla` and `native` stop there"
    return replace(stored, architecture=replace(model, max_context=longest), notes=(*stored.notes, note))
