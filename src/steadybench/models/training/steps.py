"""The case that every trainer shares: a checked step that is the same work however often it is repeated."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from steadybench.errors import SkipCase, Unsupported
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.memory import release_freed_memory, require_memory
from steadybench.measure.scratch import SCRATCH
from steadybench.measure.suite import CaseMaker, Json, Point, Subject
from steadybench.models import costs
from steadybench.models.training import checks
from steadybench.models.training.trainer import STATE_BYTES, Trainer
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import prompt

# Every second step has the opposite sign, which is the same work and takes the weights back. So the model
# neither diverges nor learns the batch, and its tokens keep their experts.
RATE = 1e-6
_CHECK_BYTES = 12  # of the host's memory for each parameter: a weight, its gradient and a moved copy


def case_maker(open_trainer: Callable[..., Trainer], subject: Subject, device: Device) -> CaseMaker:
    """`open_trainer` gets the source, the dtype, the device and the engine's settings."""
    dtype, settings = subject.identity["dtype"], subject.identity.get("settings", {})
    try:
        trainer = open_trainer(Source.from_json(subject.source), dtype, device, **settings)
    except Unsupported as reason:
        raise SkipCase(str(reason)) from reason

    def make_case(point: Point) -> BenchmarkCase:
        steps = _Steps(trainer, dtype, device)
        return BenchmarkCase(
            name=point.case,
            group=subject.suite,
            params=(point.params,),
            setup=steps.set_up,
            prepare=lambda fixture: fixture,
            run=lambda prepared: steps.take(),
            check=lambda *seen: steps.check_first(),
            late_check=steps.check_last,
            metrics=lambda params, *seen: _work(trainer, params["batch_size"], params["context"]),
            details=lambda *seen: dict(steps.details),
            units=("tokens",),
            modes=("hot_op",),
            framework=trainer.framework,
        )

    return make_case


def _work(trainer: Trainer, batch_size: int, length: int) -> dict[str, int]:
    model = trainer.architecture
    return costs.train_work(model, batch_size, length) if model else {"tokens": batch_size * length}


class _Steps:
    def __init__(self, trainer: Trainer, dtype: str, device: Device) -> None:
        self._trainer, self._dtype, self._device = trainer, dtype, device

    def set_up(self, params: Json) -> None:
        trainer, batch_size, length = self._trainer, params["batch_size"], params["context"]
        trainer.release()  # what an earlier point left
        release_freed_memory()
        if trainer.max_context is not None and length > trainer.max_context:
            raise SkipCase(f"length {length} is beyond the model's max_context of {trainer.max_context}")
        state_bytes = STATE_BYTES * trainer.parameters
        require_memory(state_bytes, self._device, "the model with its gradients and AdamW's state")
        logit_bytes = batch_size * length * trainer.vocab_size * np.float32().nbytes
        require_memory(state_bytes + logit_bytes, self._device, "the model with the batch's logits")
        tokens = prompt(trainer.vocab_size, batch_size * (length + 1)).reshape(batch_size, -1)
        self.details = trainer.prepare(tokens) | {"state_mb": state_bytes / costs.MB}
        self._name = f"gradient-{batch_size}-{length}"
        self._start()
        self._before = checks.sample(trainer)

    def _start(self) -> None:
        release_freed_memory()
        self._trainer.start()
        self._rates = itertools.cycle((RATE, -RATE))

    def take(self) -> Any:
        self._losses = self._trainer.step(next(self._rates))
        return self._losses

    def check_first(self) -> None:
        """Later workers of a run have the same program, so they check only its update."""
        trainer = self._trainer
        self.check_last()
        checks.require_adamw(self._before, checks.sample(trainer), 1, RATE)
        self._before.clear()
        if (error := SCRATCH.read(self._name) if SCRATCH.folder else None) is None:
            trainer.release()
            release_freed_memory()
            require_memory(_CHECK_BYTES * trainer.parameters, Device(), "the check of the gradients")
            error = checks.gradient_error(trainer, self._dtype)
            if SCRATCH.folder:
                SCRATCH.keep(self._name, error)
            self._start()
            self.take()
        self.details["gradient_error"] = float(f"{error:.2g}")

    def check_last(self) -> None:
        checks.require_finite(np.array(self._losses.tolist()))
