"""In the worker: finds the user's case for each point."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from steadybench.cases.loading import UserPoint, load_entries
from steadybench.cases.made import MADE, make, point_id
from steadybench.errors import BenchmarkError
from steadybench.measure.case import BenchmarkCase, Inspector
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    path = Path(subject.source["path"])
    entries = {point_id(str(entry.case.name), entry.label): entry for entry in load_entries(path)}

    def case_for(point: Point) -> BenchmarkCase:
        how = subject.source.get(MADE, {}).get(own := point_id(point.case, point.params))
        entry = entries.get(how["base"] if how else own)
        if entry is None:
            raise BenchmarkError(
                f"{path}: {point.case} has no params {dict(point.params)} on this import. "
                "CASES must be the same each time and on each device; make random values in `setup`."
            )
        return _with_own_params(make(point.case, entry, how, entries.values()) if how else entry, device)

    return case_for


def _with_own_params(entry: UserPoint, device: Device) -> BenchmarkCase:
    """The harness knows a point by its JSON label; the user's functions get the real objects."""
    case = entry.case

    def on_device(setup: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def placed(_: Any) -> Any:
            with _torch_default(device):
                return setup(entry.params)

        return placed

    def rebound(inspector: Inspector | None) -> Inspector | None:
        return None if inspector is None else lambda _, *seen: inspector(entry.params, *seen)

    inspectors: dict[str, Any] = {
        name: rebound(getattr(case, name)) for name in ("metrics", "check", "details")
    }
    again = case.setup_again and on_device(case.setup_again)
    return replace(case, setup=on_device(case.setup), setup_again=again, watched=True, **inspectors)


def _torch_default(device: Device) -> AbstractContextManager[Any]:
    """Tensors made in `setup` land on the job's GPU, as JAX's do. It slows each call, so it ends with `setup`."""
    torch = sys.modules.get("torch")
    return torch.device(device.torch) if torch and device.kind == "cuda" else nullcontext()
