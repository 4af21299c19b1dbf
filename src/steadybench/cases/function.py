"""Makes a BenchmarkCase of a plain function."""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from steadybench.errors import WrongOutput
from steadybench.measure.case import BenchmarkCase, Params

# Allows for float32 sums taken in another order.
DEFAULT_TOLERANCE = 1e-4

_Call = tuple[tuple[Any, ...], Params]


def function_case(
    function: Callable[..., Any],
    *arguments: Any,
    inputs: Callable[..., Any] | None = None,
    params: Mapping[str, Any] | Sequence[Params] | None = None,
    reference: Callable[..., Any] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    work: Callable[..., Mapping[str, float]] | None = None,
    name: str | None = None,
    group: str = "functions",
) -> BenchmarkCase:
    """A case that times `function(*arguments)`.

    `params` is a list of mappings, or a mapping of lists whose every combination is a point. For each point,
    `inputs(**params)` makes the arguments (a tuple, or a single one), untimed; without `inputs` the params
    are passed as keywords. The output must match `reference`, called like `function`. `work(**params)`
    returns counts, such as `{"flops": ...}`, that become rates.
    """
    if not callable(function):
        raise TypeError(f"function_case needs the function itself, not its result {function!r:.60}")
    if arguments and inputs is not None:
        raise TypeError("function_case takes fixed arguments or `inputs`, not both")

    def setup(point: Params) -> tuple[_Call, Any]:
        call: _Call = (arguments, point)
        if inputs is not None:
            made = inputs(**point)
            call = (made if isinstance(made, tuple) else (made,), {})
        if reference is None:
            return call, None
        # Beforehand and on a copy, in case either function writes to its arguments.
        positional, keywords = _copied(call)
        return call, reference(*positional, **keywords)

    def check(point: Params, fixture: Any, prepared: Any, output: Any) -> None:
        _compare(output, fixture[1], tolerance, "the output")

    return BenchmarkCase(
        name=name or getattr(function, "__name__", type(function).__name__).strip("<>"),
        group=group,
        params=_points(params),
        setup=setup,
        prepare=lambda fixture: fixture[0],
        run=lambda prepared: function(*prepared[0], **prepared[1]),
        metrics=None if work is None else lambda point, *_: work(**point),
        modes=("hot_op",),
        check=None if reference is None else check,
    )


def _copied(call: _Call) -> _Call:
    try:
        return copy.deepcopy(call)
    except (TypeError, RuntimeError):  # an open file, or a tensor inside an autograd graph
        return call


def _points(params: Mapping[str, Any] | Sequence[Params] | None) -> tuple[Params, ...]:
    if params is not None and not isinstance(params, Mapping):
        return tuple(params)
    grid = params or {}
    axes = (v if isinstance(v, Iterable) and not isinstance(v, str | Mapping) else [v] for v in grid.values())
    return tuple(dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))


def _compare(actual: Any, expected: Any, tolerance: float, where: str) -> None:
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if actual.keys() != expected.keys():
            raise WrongOutput(f"{where} and the reference have different keys")
        for key in expected:
            _compare(actual[key], expected[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        if len(actual) != len(expected):
            raise WrongOutput(f"{where} has {len(actual)} items, and the reference {len(expected)}")
        for index, (left, right) in enumerate(zip(actual, expected, strict=True)):
            _compare(left, right, tolerance, f"{where}[{index}]")
    elif any(isinstance(side, float | complex) or hasattr(side, "__array__") for side in (actual, expected)):
        from steadybench.measure.closeness import require_close

        require_close(actual, expected, tolerance, where)
    elif actual != expected:
        raise WrongOutput(f"{where} is {actual!r:.60}, and the reference gives {expected!r:.60}")
