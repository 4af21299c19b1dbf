"""Makes a BenchmarkCase of a plain function."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from steadybench.cases.loading import MAX_POINTS
from steadybench.cases.parameters import Parameters
from steadybench.cases.recipe import Recipe
from steadybench.cases.reference import Call, Expected, with_own_iterators
from steadybench.errors import BenchmarkError
from steadybench.measure import lazy
from steadybench.measure.case import BenchmarkCase, Params
from steadybench.measure.snapshot import Shared

DEFAULT_GROUP = "functions"


def function_case(
    function: Callable[..., Any],
    *arguments: Any,
    inputs: Callable[..., Any] | None = None,
    params: Mapping[str, Any] | Sequence[Params] | None = None,
    reference: Callable[..., Any] | None = None,
    tolerance: float | None = None,
    work: Callable[..., Mapping[str, float]] | None = None,
    name: str | None = None,
    group: str = DEFAULT_GROUP,
    fresh_inputs: bool | None = None,
    settings: str | Sequence[str] = (),
    variant_of: str | None = None,
) -> BenchmarkCase:
    """A case that times `function(*arguments)`.

    `params` is a list of mappings, or a mapping of lists whose every combination is a point. For each point,
    `inputs(**params)` makes the arguments (a tuple, or a single one), untimed; without `inputs` the params
    are passed as keywords. The output must match `reference`, called like `function`. `work(**params)`
    returns counts, such as `{"flops": ...}`, that become rates. If a call changes its arguments, each one
    gets fresh ones, unless `fresh_inputs` is false.

    `settings` are the params, such as a tile size, that change how the work is done and not its result. One
    that `inputs` does not take is passed to `function` as a keyword. Cases with the same `variant_of` are
    ranked against each other, as are those with the same inputs and reference.
    """
    if not callable(function):
        raise TypeError(f"function_case needs the function itself, not its result {function!r:.60}")
    if arguments and inputs is not None:
        raise TypeError("function_case takes fixed arguments or `inputs`, not both")
    if not isinstance(variant_of, str | None):
        raise TypeError(f"`variant_of` is a name that the variants share, not {variant_of!r:.60}")
    points, settings = _points(params), (settings,) if isinstance(settings, str) else tuple(settings)
    if unknown := [each for each in settings if not any(each in point for point in points)]:
        raise BenchmarkError(
            f"`settings` names {unknown[0]!r:.60}, which is not in `params`. Give its values there."
        )
    recipe = Recipe(
        function, arguments, inputs, reference, settings, None if group == DEFAULT_GROUP else group
    )

    def make(point: Params) -> Call:
        if inputs is None:
            return (arguments, point) if fresh_inputs is False else with_own_iterators(arguments, point)
        made = inputs(**recipe.for_inputs(point))
        made = lazy.run(made) if inspect.iscoroutinefunction(inputs) else made
        made = made if isinstance(made, tuple) else (made,)
        return made, recipe.for_function(point, len(made))

    def setup(point: Params) -> tuple[Any, ...]:
        """The arguments, and what is expected of the call."""
        expected = None if reference is None else Expected(function, recipe.reference_of(point), tolerance)
        call = expected.learn(lambda: make(point), fixed=inputs is None) if expected else make(point)
        return Shared((call, expected)) if inputs is None else (call, expected)

    def run(prepared: Call) -> Any:
        return function(*prepared[0], **prepared[1])

    run.__wrapped__ = function  # type: ignore[attr-defined]
    return BenchmarkCase(
        name=name or getattr(function, "__name__", type(function).__name__).strip("<>"),
        group=group,
        params=points,
        setup=setup,
        setup_again=lambda point: (make(point), None),
        prepare=lambda fixture: fixture[0],
        run=run,
        metrics=None if work is None else lambda point, *_: work(**_for_work(work, recipe, point)),
        modes=("hot_op",),
        check=None if reference is None else lambda _, fixture, call, output: fixture[1].check(call, output),
        details=None if reference is None else lambda _, fixture, *__: {"note": fixture[1].note},
        fresh_inputs=fresh_inputs,
        variant_of=variant_of,
        settings=settings,
        recipe=recipe,
    )


def reference_case(case: BenchmarkCase, point: Params) -> BenchmarkCase:
    """Times the reference of a `function_case` in place of its function."""
    reference = case.recipe.reference_of(point)

    def run(prepared: Call) -> Any:
        return reference(*prepared[0], **prepared[1])

    run.__wrapped__ = case.recipe.reference  # type: ignore[attr-defined]
    return replace(case, run=run)


def _for_work(work: Callable[..., Any], recipe: Recipe, point: Params) -> Params:
    """It need not take the params that `inputs` or the reference do without."""
    taken, optional = Parameters(work), point.keys() - recipe.for_inputs(point).keys()
    return {k: v for k, v in point.items() if taken.takes(k) or not (k in optional or recipe.is_setting(k))}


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
