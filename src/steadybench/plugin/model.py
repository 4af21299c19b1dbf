"""What an engine implements, and the cases and checks that all engines share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from steadybench.errors import SkipCase, Unsupported, WrongOutput
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.suite import CaseMaker, Point, Subject
from steadybench.plugin.kinds import Source

LOAD_CHECK_TOKENS = 12  # past DantinoX's default window of 5, and still quick for a large model
# The error allowed between two ways to one token's logits, as a share of their spread (both root
# mean squares). Rounding gives about 1e-6 in float32 and 1e-2 in bfloat16; unrelated logits give 1.4.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.15}
# In bfloat16, rounding can send a token to another expert.
ROUTED_BFLOAT16_TOLERANCE = 0.7


@dataclass(frozen=True)
class Call:
    """A point's timed call, ready to run."""

    run: Callable[[], Any]
    check: Callable[[Any], None]  # given the first call's output
    work: Mapping[str, int]  # `tokens`, and for the roofline `flops` and `bytes`
    details: Mapping[str, Any] = field(default_factory=dict)  # further columns


class Model(Protocol):
    """A checkpoint that an engine has opened."""

    @property
    def framework(self) -> str | None:
        """`jax` or `torch`, if its calls return that library's arrays."""

    @property
    def max_context(self) -> int | None: ...

    def validate(self) -> dict[str, Any]:
        """Check cached decoding against the full pass, and return the checkpoint's description."""

    def prefill(self, length: int) -> Call: ...

    def decode(self, batch_size: int, context: int) -> Call: ...


Opener = Callable[[Source, str, list[int], Device], Model]
# What each suite asks of a model, given the batch size and the context.
_CALLS: dict[str, Callable[[Model, int, int], Call]] = {
    "prefill": lambda model, batch_size, context: model.prefill(context),
    "decode": lambda model, batch_size, context: model.decode(batch_size, context),
    "batch": lambda model, batch_size, context: model.decode(batch_size, context),
}


def engine_builder(open_model: Opener) -> Callable[[Subject, Device], CaseMaker]:
    """`open_model` gets the source, the dtype, the contexts of this job and the device."""
    return partial(_case_maker, open_model)


def _case_maker(open_model: Opener, subject: Subject, device: Device) -> CaseMaker:
    source = Source.from_json(subject.source)
    contexts = sorted({point.params["context"] for point in subject.points if "context" in point.params})
    try:
        model = open_model(source, subject.identity["dtype"], contexts, device)
    except Unsupported as reason:
        raise SkipCase(str(reason)) from reason

    def timed_call(params: Mapping[str, Any]) -> Call:
        context = params["context"]
        if model.max_context is not None and context > model.max_context:
            raise SkipCase(f"context {context} is beyond the model's max_context of {model.max_context}")
        if subject.suite not in _CALLS:
            raise SkipCase(f"an engine has no call for the suite {subject.suite}")
        return _CALLS[subject.suite](model, params["batch_size"], context)

    def make_case(point: Point) -> BenchmarkCase:
        if not subject.timed:
            return _load_case(point, model, source)
        return BenchmarkCase(
            name=point.case,
            group=subject.suite,
            params=(point.params,),
            setup=timed_call,
            prepare=lambda call: call,
            run=lambda call: call.run(),
            check=lambda params, call, prepared, output: call.check(output),
            metrics=lambda params, call, prepared, output: dict(call.work),
            details=lambda params, call, prepared, output: dict(call.details),
            units=("tokens",),
            modes=("hot_op",),
            framework=model.framework,
        )

    return make_case


def _load_case(point: Point, model: Model, source: Source) -> BenchmarkCase:
    names = [file.name for file in source.weight_files]
    weights_file = f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else next(iter(names), None)
    return BenchmarkCase(
        name=point.case,
        group="load",
        params=(point.params,),
        setup=lambda params: model,
        prepare=lambda model: model,
        run=lambda model: model.validate(),
        details=lambda params, fixture, prepared, description: description | {"weights_file": weights_file},
    )


def prompt(vocab_size: int, length: int) -> np.ndarray:
    """Seeded token ids. A shorter prompt is the start of a longer one."""
    return (np.random.default_rng(0).random(length) * vocab_size).astype(np.int32)


def step_tokens(vocab_size: int, batch_size: int, context: int) -> np.ndarray:
    """The first and last sequences go on with the prompt, so that they can be checked.

    The others get other tokens: if all were alike, they would all choose the same experts.
    """
    tokens = np.random.default_rng(1).integers(vocab_size, size=batch_size, dtype=np.int32)
    tokens[[0, -1]] = prompt(vocab_size, context)[-1]
    return tokens


def tolerance(dtype: str, has_experts: bool) -> float:
    return ROUTED_BFLOAT16_TOLERANCE if has_experts and dtype == "bfloat16" else TOLERANCES[dtype]


def require_agreement(logits: np.ndarray, expected: np.ndarray, allowed: float, what: str) -> None:
    """Both are [..., vocabulary]; every token's logits must agree."""
    if not (np.isfinite(logits).all() and np.isfinite(expected).all()):
        raise WrongOutput("the logits are not finite: the weights hold NaN or overflow")
    error = np.sqrt(np.square(logits - expected, dtype=np.float64).mean(-1))
    # Logits that are all alike have no spread, but are rounded all the same.
    spread = np.maximum(expected.std(-1, dtype=np.float64), 0.01 * np.abs(expected).max(-1))
    if (error > allowed * spread).any():
        worst = (error / np.maximum(spread, np.finfo(np.float32).tiny)).max()
        raise WrongOutput(
            f"{what}: the logits differ by {worst:.2g} of their spread, and {allowed} is allowed"
        )


def require_step_agreement(logits: np.ndarray, expected: np.ndarray, allowed: float) -> None:
    """For the logits [batch, vocabulary] of `step_tokens`."""
    if not np.isfinite(logits).all():
        raise WrongOutput("the logits are not finite: the weights hold NaN or overflow")
    require_agreement(logits[[0, -1]], expected, allowed, "the decode step disagrees with the full pass")
