"""A sweep over sizes, checked against another implementation."""

import numpy as np

from steadybench import function_case

CASES = [
    function_case(
        np.sort,
        inputs=lambda n: np.random.default_rng(0).random(n),
        params={"n": [10_000, 100_000]},
        reference=sorted,
    )
]
