"""What an engine implements, and the cases that all engines share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from steadybench.errors import SkipCase, Unsupported
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.products import finished
from steadybench.measure.suite import CaseMaker, Json, Point, Subject, resolve
from steadybench.measure.timers import wall_timer
from steadybench.plugin.kinds import Source


@dataclass(frozen=True)
class Call:
    """A point's timed call, ready to run."""

    run: Callable[[], Any]
    check: Callable[[Any], None]  # given the first call's output
    work: Mapping[str, int]  # `tokens`, and for the roofline `flops` and `bytes`
    details: Mapping[str, Any] = field(default_factory=dict)  # further columns
    # For a model that `times_itself`: the seconds of that many calls, if `run` must also undo the last one.
    timer: Callable[[int], float] | None = None
    # For a model that `checks_late`: called once calls have been timed.
    late_check: Callable[[], None] | None = None


class Model(Protocol):
    """A checkpoint that an engine has opened.

    It may also have `scores(tokens)`, which yields the logits after each token as float32 pieces
    [positions, vocabulary], and `stored_as()`, which gives the columns on its format. The suite `quality`
    needs the first. `times_itself = True` says that its calls end with their logits on the host, and
    `checks_late = True` that they have a `late_check`.
    """

    @property
    def framework(self) -> str | None:
        """`jax` or `torch`, if its calls return that library's arrays."""

    @property
    def max_context(self) -> int | None: ...

    def validate(self) -> dict[str, Any]:
        """Check cached decoding against the full pass, and return the checkpoint's description."""

    def prefill(self, length: int) -> Call: ...

    def decode(self, batch_size: int, context: int) -> Call: ...


Opener = Callable[..., Model]
# What each suite asks of a model, given the batch size and the context. Any other names one of these as its case.
_CALLS: dict[str, Callable[[Model, int, int], Call]] = {
    "prefill": lambda model, batch_size, context: model.prefill(context),
    "decode": lambda model, batch_size, context: model.decode(batch_size, context),
    "batch": lambda model, batch_size, context: model.decode(batch_size, context),
}


def engine_builder(open_model: Opener) -> Callable[[Subject, Device], CaseMaker]:
    """`open_model` gets the source, the dtype, the contexts of this job, the device, and any settings."""
    return partial(_case_maker, open_model)


def opener_of(builder: Any) -> Opener:
    """The inverse of `engine_builder`."""
    if getattr(builder, "func", None) is not _case_maker:
        raise SkipCase("the engine's builder was not made by `engine_builder`")
    return builder.args[0]


def opened(open_model: Opener, subject: Subject, contexts: list[int], device: Device) -> Model:
    source, identity = Source.from_json(subject.source), subject.identity
    if source.converted:
        finished(source.converted)
    try:
        return open_model(source, identity["dtype"], contexts, device, **identity.get("settings", {}))
    except Unsupported as reason:
        raise SkipCase(str(reason)) from reason


def convert(out: Path, function: str, source: Json, options: Json, base: str | None) -> None:
    """Runs a `Conversion`."""
    resolve(function)(
        replace(Source.from_json(source), converted=finished(Path(base)) if base else None), out, **options
    )


def _case_maker(open_model: Opener, subject: Subject, device: Device) -> CaseMaker:
    source = Source.from_json(subject.source)
    contexts = sorted({point.params["context"] for point in subject.points if "context" in point.params})
    model = opened(open_model, subject, contexts, device)

    times_itself = getattr(model, "times_itself", False)

    def timed_call(case: str, params: Mapping[str, Any]) -> Call:
        context = params["context"]
        if model.max_context is not None and context > model.max_context:
            raise SkipCase(f"context {context} is beyond the model's max_context of {model.max_context}")
        if not (call := _CALLS.get(subject.suite) or _CALLS.get(case)):
            raise SkipCase(f"an engine has no call for the suite {subject.suite}")
        return call(model, params["batch_size"], context)

    def make_case(point: Point) -> BenchmarkCase:
        if not subject.timed:
            return _load_case(point, model, source)
        late: dict[str, Callable[[], None] | None] = {}

        def setup(params: Mapping[str, Any]) -> Call:
            late["check"] = (call := timed_call(point.case, params)).late_check
            return call

        def late_check() -> None:
            if check := late["check"]:
                check()

        return BenchmarkCase(
            name=point.case,
            group=subject.suite,
            params=(point.params,),
            setup=setup,
            prepare=lambda call: call,
            run=lambda call: call.run(),
            check=lambda params, call, prepared, output: call.check(output),
            metrics=lambda params, call, prepared, output: dict(call.work),
            details=lambda params, call, prepared, output: dict(call.details),
            timer=(lambda call: call.timer or wall_timer(call.run)) if times_itself else None,
            units=("tokens",),
            modes=("hot_op",),
            framework=model.framework,
            late_check=late_check if getattr(model, "checks_late", False) else None,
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
