"""The validation loss in the `trainer_state.json` of a Hugging Face Trainer."""

from __future__ import annotations

import math
import re
import reprlib
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.models.configs import read_object
from steadybench.models.training_log import MAX_LOG_BYTES

STATE_NAME = "trainer_state.json"
_NAMED_LOSS = re.compile(r"eval_.+_loss")  # one for each of several evaluation sets


def evaluations(path: Path) -> dict[str, Any]:
    """`step`: of the state; `best`: the name of the best checkpoint; `losses`: [step, loss] in order."""
    state = read_object(path, MAX_LOG_BYTES)
    history = state.get("log_history")
    if not isinstance(history, list):
        raise BenchmarkError(f"{path}: it has no `log_history`. Restore the file.")
    logs = [each for each in history if isinstance(each, dict)]
    keys = {key for each in logs for key in each}
    names = ["eval_loss"] if "eval_loss" in keys else sorted(filter(_NAMED_LOSS.fullmatch, keys))
    if len(names) > 1:
        raise BenchmarkError(f"{path}: it has no `eval_loss`, but several others: {', '.join(names)!a:.200}.")
    losses = [[_step(each.get("step")), _loss(each[name])] for name in names for each in logs if name in each]
    best = re.search(r"checkpoint-\d{1,18}$", str(state.get("best_model_checkpoint")))
    return {"step": _step(state.get("global_step")), "best": best and best[0], "losses": losses}


def _step(value: object) -> int | None:
    return value if isinstance(value, int) else None


def _loss(value: object) -> float | str:
    return value if isinstance(value, int | float) else reprlib.repr(value)


def loss_at(path: Path, losses: list[list[Any]], step: int | None) -> tuple[float | None, list[str]]:
    """The last loss up to that step, and a note if the weights were trained further after it."""
    earlier = [(at, loss) for at, loss in losses if step is None or at is None or at <= step]
    if not earlier:
        return None, []
    at, loss = earlier[-1]
    if type(loss) not in (int, float) or not abs(loss) < math.inf:
        raise BenchmarkError(f"{path}: the last `eval_loss` is {loss!a:.40}, so the run has no loss.")
    is_own = at is None or step is None or at == step
    return float(loss), [] if is_own else [
        f"val_loss is from step {at}, and the weights are from step {step}"
    ]
