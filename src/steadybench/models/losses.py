"""A checkpoint's `val_loss`, from whichever log its trainer left."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.models.configs import regular
from steadybench.models.trainer_state import STATE_NAME, evaluations, loss_at
from steadybench.models.training_log import last_val_loss
from steadybench.models.weight_files import entries

LOG_NAME = "training_log.csv"


def val_loss(folder: Path, weights: Sequence[Path], hashes: FileMemo) -> tuple[float | None, list[str]]:
    """With notes. A log that cannot be read costs the loss, not the times."""
    try:
        files = entries(folder)
        if LOG_NAME in files:
            return hashes.get(regular(files[LOG_NAME]), last_val_loss), []
        if STATE_NAME in files:
            return _of_trainer(files[STATE_NAME], [each for each in weights if each.parent == folder], hashes)
    except (BenchmarkError, OSError, OverflowError) as error:
        return None, [f"no val_loss: {error}"]
    return None, []


def _of_trainer(path: Path, weights: Sequence[Path], hashes: FileMemo) -> tuple[float | None, list[str]]:
    state = hashes.get(regular(path), evaluations)
    step, best, notes = state["step"], state["best"], []
    # With `load_best_model_at_end`, the final model is the best checkpoint's, though the state is the last step's.
    if best and best != f"checkpoint-{step}" and path.resolve().parent.name != f"checkpoint-{step}":
        twins = [path.parent / best / each.name for each in weights]
        if not all(twin.is_file() for twin in twins):
            notes = [f"val_loss is the last one, but these weights may be those of {best}"]
        elif list(map(hashes.get, twins)) == list(map(hashes.get, weights)):
            step = int(best.removeprefix("checkpoint-"))
    loss, remarks = loss_at(path, state["losses"], step)
    return loss, [] if loss is None else notes + remarks
