"""In the worker: loads a back end, and makes a BenchmarkCase of each point.

torch is imported late, because an interpreter that lacks the back end may lack torch too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from steadybench.errors import SkipCase
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject, resolve


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    adapter, module, how_to_install = subject.source["library"]
    if find_spec(module.partition(".")[0]) is None:
        raise SkipCase(how_to_install, transient=True)
    from steadybench.sparse.cases.assemble import make_case

    backend = resolve(adapter)(device, subject.identity)
    clouds, reader = subject.source["clouds"], subject.source.get("cloud_reader")
    return partial(make_case, backend, subject.identity, clouds, cloud_reader=reader)
