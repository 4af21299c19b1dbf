"""Makes a BenchmarkCase of a plain function."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from steadybench.cases.loading import MAX_POINTS
from steadybench.cases.reference import Call, Expected, with_own_iterators
from steadybench.errors import BenchmarkError
from steadybench.measure import lazy
from steadybench.measure.case import BenchmarkCase, Params
from steadybench.measure.snapshot import Shared


def function_case(
    function: Callable[..., Any],
    *arguments: Any,
    inputs: Callable[..., Any] | None = None,
    params: Mapping[str, Any] | Sequence[Params] | None = None,
    reference: Callable[..., Any] | None = None,
    tolerance: float | None = None,
    work: Callable[..., Mapping[str, float]] | None = None,
    name: str | None = None,
    group: str = "functions",
    fresh_inputs: bool | None = None,
) -> BenchmarkCase:
    """A case that times `function(*arguments)`.

    `params` is a list of mappings, or a mapping of lists whose every combination is a point. For each point,
    `inputs(**params)` makes the arguments (a tuple, or a single one), untimed; without `inputs` the params
    are passed as keywords. The output must match `reference`, called like `function`. `work(**params)`
    returns counts, such as `{"flops": ...}`, that become rates. If a call changes its arguments, each one
    gets fresh ones, unless `fresh_inputs` is false.
    """
    if not callable(function):
        raise TypeError(f"function_case needs the function itself, not its result {function!r:.60}")
    if arguments and inputs is not None:
        raise TypeError("function_case takes fixed arguments or `inputs`, not both")

    def make(point: Params) -> Call:
        if inputs is None:
            return (arguments, point) if fresh_inputs is False else with_own_iterators(arguments, point)
        made = inputs(**point)
        made = lazy.run(made) if inspect.iscoroutinefunction(inputs) else made
        return made if isinstance(made, tuple) else (made,), {}

    def setup(point: Params) -> tuple[Any, ...]:
        """The arguments, and what is expected of the call."""
        expected = None if reference is None else Expected(function, reference, tolerance)
        call = expected.learn(lambda: make(point), fixed=inputs is None) if expected else make(point)
        return Shared((call, expected)) if inputs is None else (call, expected)

    def run(prepared: Call) -> Any:
        return function(*prepared[0], **prepared[1])

    run.__wrapped__ = function  # type: ignore[attr-defined]
    return BenchmarkCase(
        name=name or getattr(function, "__name__", type(function).__name__).strip("<>"),
        group=group,
        params=_points(params),
        setup=setup,
        setup_again=lambda point: (make(point), None),
        prepare=lambda fixture: fixture[0],
        run=run,
        metrics=None if work is None else lambda point, *_: work(**point),
        modes=("hot_op",),
        check=None if reference is None else lambda _, fixture, call, output: fixture[1].check(call, output),
        details=None if reference is None else lambda _, fixture, *__: {"note": fixture[1].note},
        fresh_inputs=fresh_inputs,
    )


def _points(params: Mapping[str, Any] | Sequence[Params] | None) -> tuple[Params, ...]:
    """Nothing is expanded before it is counted: an axis may be endless."""
    if params is not None and not isinstance(params, Mapping):
        return _few(params)
    grid = params or {}
    axes = [
        _few(v) if isinstance(v, Iterable) and not isinstance(v, str | Mapping) else [v]
        for v in grid.values()
    ]
    if (count := math.prod(map(len, axes))) > MAX_POINTS:
        raise BenchmarkError(
            f"`params` makes {count:,} points, over the limit of {MAX_POINTS:,}. Use fewer values."
        )
    return tuple(dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))


def _few(values: Iterable[Any]) -> tuple[Any, ...]:
    taken = tuple(itertools.islice(values, MAX_POINTS + 1))
    if len(taken) > MAX_POINTS:
        raise BenchmarkError(
            f"`params` makes over {MAX_POINTS:,} points. Each value of an axis is a point, so use fewer, "
            "or make large data in `inputs`."
        )
    return taken
