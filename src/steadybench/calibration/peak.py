"""What every calibration case shares. A peak is the best sample: interference only ever slows a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steadybench.measure.case import BenchmarkCase, Sampling
from steadybench.measure.closeness import require_close

# Long enough to outlast a neighbour's burst, short enough that every table can wait for it.
SAMPLING = Sampling(budget_s=0.35, min_time_s=0.35, max_samples=1000, warmup_s=0.05)
CHECKED_ROWS = 8
# A few roundings of the result, in each dtype.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "tfloat32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


def peak_case(
    run: Callable[[], Any],
    check: Callable[[Any], Any],
    work: dict[str, int],
    details: dict[str, Any],
    timer: Callable[[int], float] | None = None,
) -> BenchmarkCase:
    """`work` holds the `flops` or the `bytes` of one call, and `check` gets its output."""

    def peak(samples: Sequence[float]) -> dict[str, float]:
        column = "peak_gflops_per_s" if "flops" in work else "peak_gb_per_s"
        return {column: sum(work.values()) / min(samples) / 1e9}

    return BenchmarkCase(
        name="peak",
        group="calibration",
        params=({},),
        setup=lambda params: None,
        prepare=lambda fixture: None,
        run=lambda prepared: run(),
        metrics=lambda *_: work,
        units=tuple(work),
        check=lambda params, fixture, prepared, output: check(output),
        details=lambda *_: details,
        timer=(lambda prepared: timer) if timer else None,
        statistics=peak,
        sampling=SAMPLING,
    )


def matmul_case(
    side: int,
    dtype: str,
    place: Callable[[np.ndarray], Any],
    multiply: Callable[[Any, Any], Any],
    method: str,
) -> BenchmarkCase:
    """A square product. `place` takes a float32 array to the device and to `dtype`."""
    # Eighths are exact in every dtype, so the reference sees the same inputs as the device.
    left, right = np.random.default_rng(0).integers(-8, 9, (2, side, side), np.int8) / np.float32(8)
    rows = np.linspace(0, side - 1, CHECKED_ROWS).astype(int)
    expected = left[rows].astype(np.float64) @ right.astype(np.float64)
    operands = place(left), place(right)
    return peak_case(
        lambda: multiply(*operands),
        lambda product: require_close(product[rows], expected, TOLERANCES[dtype], "the product"),
        {"flops": 2 * side**3},
        {"method": f"{method}, {side} x {side}"},
    )


def torch_matmul_case(side: int, dtype: str, device: str) -> BenchmarkCase:
    import torch

    torch.set_float32_matmul_precision("high" if dtype == "tfloat32" else "highest")
    stored = getattr(torch, "float32" if dtype == "tfloat32" else dtype)
    product = torch.empty((side, side), dtype=stored, device=device)
    return matmul_case(
        side,
        dtype,
        lambda array: torch.from_numpy(array).to(device, stored),
        lambda left, right: torch.matmul(left, right, out=product),
        "torch",
    )


def sum_case(run: Callable[[], Any], floats: int, passes: int, details: dict[str, Any]) -> BenchmarkCase:
    """`run` reads `floats` ones `passes` times, and returns partial sums that are small enough to be exact."""
    return peak_case(
        run,
        lambda sums: float(np.sum(sums.tolist())) == floats * passes,
        {"bytes": 4 * floats * passes},
        details,
    )
