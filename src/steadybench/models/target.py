"""A checkpoint as a side of `steadybench compare`."""

import os
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.measure.suite import Json
from steadybench.models import hub
from steadybench.models.discovery import discover
from steadybench.models.own.entries import with_adapters
from steadybench.models.search import exports
from steadybench.models.variants import only
from steadybench.models.weight_files import looks_like_weights
from steadybench.plugin.kinds import Target


def _only(config: Json, path: str) -> Json:
    entries = with_adapters([path], None, config.get("checkpoints"))
    try:
        found = discover(entries)
    except BenchmarkError as error:
        raise BenchmarkError(str(error).removeprefix("`checkpoints`: ")) from error
    usable = [each for each in found if each.source]
    if not usable and (len(found) > 1 or found[0].status == "skipped"):
        raise BenchmarkError(found[0].problem)
    nearest = min((each.depth for each in usable), default=0)
    usable = [each for each in usable if each.depth == nearest]  # a model, and not its earlier checkpoints
    if len(usable) > 1:
        raise BenchmarkError(
            f"{path}: holds {len(usable)} checkpoints. Name one, such as {usable[0].folder}."
        )
    return only(config, entries[0] if len(found) == 1 else str(usable[0].folder))


TARGET = Target(
    "a checkpoint",
    lambda given: (
        hub.is_hub_name(given)
        or os.path.isdir(given)
        or looks_like_weights(os.path.basename(given))
        or bool(exports([Path(given)])[0])
    ),
    _only,
)
