"""The columns of a sweep's rows, and the names that a varied key must not take from the tables."""

import re
from collections.abc import Mapping
from typing import Any

from steadybench.records.varied import VARIED, varied_keys

ADJUSTED = "adjusted"
TARGET, MISS = "params_target_m", "params_off_pct"
# Every model table has these already. A varied key shares the column, so it must be the model's true size.
SIZES = ("dim", "n_heads", "kv_heads", "num_blocks", "max_context", "down_dim_kv")
# A planned cell replaces a measured one of its name, and plots add columns of their own.
_TAKEN = re.compile(
    r"adjusted|adapter|base_model|baseline|batch_size|binding_limit|bytes|case|check(ed|point)?|context|device|"
    r"dtype|engine|failed_points|flags|flops|format|hardware|host|kl|method|moe|name|note|paced|pairs|params|"
    r"part|perplexity|ratio|reference|results|rounds|run|samples|settings|status|suite|text|threads|tokens|top1|"
    r"trace|type|val_loss|varied|verdict|weights(_file)?|window|(cache|compute)_type|max_(batch_survived|loss)|"
    r"(batch|bits|ci|cores|decode|energy|kv_cache|pct|prefill|rank|relative|scored|steady|tps|xla)(_.*)?|"
    r".*_(at|intensity|m|mb|ms|pct|per_s|per_token|se)"
)


def is_taken(name: str) -> bool:
    return bool(_TAKEN.fullmatch(name))


def sweep_cells(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a row that say which architecture of a sweep it is, for a table that is made from it."""
    keys = varied_keys(cells)
    return {name: cells[name] for name in (VARIED, *keys, ADJUSTED, TARGET, MISS) if keys and name in cells}
