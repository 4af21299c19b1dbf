"""The suite `requests`: the prefills and steps that capacity.csv rests on.

They are a suite of their own for two reasons. A prefill and a step then take turns with one anchor, so their
ratio is free of drift. And the other model tables keep the sweeps that the config gave them.
"""

from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject, require_point_count
from steadybench.models import pacer
from steadybench.models.capacity.request import PREFILL, STEP, requests_of, require_both, sizes_of
from steadybench.models.needs import estimated
from steadybench.models.suite import COLUMNS, SETTINGS
from steadybench.models.variants import NAMING, stands_in, variants
from steadybench.plugin.kinds import Derived, PlanContext, Suite

NAME = "requests"
_PACKAGE = "steadybench.models.capacity"


def _points(serving: Json) -> list[Point]:
    """The cheapest step comes first, since the pacer takes turns with that one."""
    prompts, outputs = serving["prompt_tokens"], serving["output_tokens"]
    require_both(prompts, outputs)
    sizes = sizes_of(serving["batch_sizes"])
    require_point_count(NAME, len(prompts) * len(outputs) * len(sizes))
    contexts = sorted({context for request in requests_of(prompts, outputs) for context in request.contexts})
    steps = [(STEP, {"batch_size": size, "context": context}) for size in sizes for context in contexts]
    prefills = [(PREFILL, {"batch_size": 1, "context": length}) for length in sorted(prompts)]
    return [Point(case, shape, columns=shape) for case, shape in (*steps, *prefills)]


def _subjects(context: PlanContext, device: Device) -> list[Subject]:
    points = _points(context.config["serving"])
    return [variant.subject(NAME, points) for variant in variants(context, device)]


def _joins(config: Json) -> bool:
    return any(config["serving"][name] for name in ("prompt_tokens", "output_tokens", "ttft_limit_ms"))


SUITE = Suite(
    NAME,
    _subjects,
    settings=SETTINGS,
    columns=COLUMNS,
    naming=NAMING,
    parameters=("context", "batch_size"),
    tables=(
        Derived(
            "capacity",
            f"{_PACKAGE}.table:capacity_table",
            section="serving",
            closing=f"{_PACKAGE}.closing:closing_lines",
        ),
    ),
    plots=(Derived("capacity", f"{_PACKAGE}.plot:capacity", section="serving"),),
    answers=(f"{_PACKAGE}.answers:answers",),
    joins=_joins,
    arrange=pacer.paced,
    stands_in=stands_in,
    estimate=estimated,
    rank=15,
)
