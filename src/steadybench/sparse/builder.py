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
from steadybench.measure.suite import Point, Subject
from steadybench.sparse.backends import LIBRARIES, load_backend


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    library = LIBRARIES[subject.identity["backend"]]
    if find_spec(library.module) is None:
        raise SkipCase(library.how_to_install, transient=True)
    from steadybench.sparse.cases.assemble import make_case

    backend = load_backend(subject.identity["backend"], device, subject.identity)
    return partial(make_case, backend, subject.identity, subject.source["clouds"])
