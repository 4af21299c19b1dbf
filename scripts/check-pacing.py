"""How precise are paced ratios, and do they repeat? Give the same table from independent runs.

python scripts/check-pacing.py first/results/decode.csv second/results/decode.csv
"""

import itertools
import sys

import numpy as np
import pandas as pd

from steadybench import read_table

POINT = ["checkpoint", "engine", "dtype", "context", "batch_size"]
PRECISION = 0.05


def ratios(path: str) -> pd.DataFrame:
    """Without the pacer's rows, which are 1 by definition."""
    rows = read_table(path).dropna(subset=["relative"]).set_index(POINT)
    return rows[rows["relative_low"] != rows["relative_high"]]


def main() -> None:
    runs = {path: ratios(path) for path in sys.argv[1:]}
    for path, rows in runs.items():
        widths = rows["relative_high"] / rows["relative"] - 1
        print(
            f"{path}: half-width at most 5% for {(widths <= PRECISION).sum()} of {len(rows)} points; "
            f"median {widths.median():.1%}, widest {widths.max():.1%}; {rows['pairs'].median():.0f} pairs"
        )
    for (a_path, a), (b_path, b) in itertools.combinations(runs.items(), 2):
        a, b = a.align(b, join="inner", axis=0)
        pooled = np.sqrt(a["relative"] * b["relative"])
        held = sum(pooled.between(run["relative_low"], run["relative_high"]).sum() for run in (a, b))
        moved = {
            name: np.expm1(np.log(a[name] / b[name]).abs().median()) for name in ("relative", "median_ms")
        }
        print(
            f"{a_path} and {b_path}: median difference {moved['relative']:.1%} in `relative` and "
            f"{moved['median_ms']:.1%} in `median_ms`; {held} of {2 * len(a)} intervals hold the pooled ratio"
        )


if __name__ == "__main__":
    main()
