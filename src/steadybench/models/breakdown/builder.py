"""A worker's side of the suite: an engine's own decode step, which is split once it has been timed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.suite import CaseMaker, Point, Subject, resolve
from steadybench.models.breakdown import WATCHERS
from steadybench.models.breakdown.split import Watcher, split
from steadybench.plugin.model import Call, Model, engine_builder, opener_of


def build(subject: Subject, device: Device) -> CaseMaker:
    open_model, models = opener_of(resolve(subject.source[subject.suite])), []

    def open_and_keep(*arguments: Any, **settings: Any) -> Model:
        models.append(open_model(*arguments, **settings))
        return models[0]

    make_step = engine_builder(open_and_keep)(replace(subject, suite="decode"), device)

    def make_case(point: Point) -> BenchmarkCase:
        case, watchers = make_step(point), list[Watcher]()

        def setup(params: Any) -> Call:
            step = case.setup(params)
            watchers[:] = [resolve(WATCHERS[subject.identity["engine"]])(models[0], step)]
            return step

        def statistics(samples: Sequence[float]) -> dict[str, Any]:
            return split(watchers[0], samples)

        return replace(case, group=subject.suite, setup=setup, statistics=statistics)

    return make_case
