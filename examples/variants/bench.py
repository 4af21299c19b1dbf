"""Three ways to find the squared distances between n points, one of them with a tile size to tune."""

import numpy as np

from steadybench import function_case

DIMENSIONS = 16


def broadcast(x):
    return ((x[:, None] - x) ** 2).sum(-1)


def tiled(x, tile):
    out = np.empty((len(x), len(x)), x.dtype)
    for start in range(0, len(x), tile):
        steps = x[start : start + tile, None] - x
        np.einsum("ijk,ijk->ij", steps, steps, out=out[start : start + tile])
    return out


def by_axis(x):
    return sum((column[:, None] - column) ** 2 for column in x.T.copy())


shared = {
    "inputs": lambda n: np.random.default_rng(0).random((n, DIMENSIONS), np.float32),
    "reference": broadcast,
    "work": lambda n: {"flops": 3 * n * n * DIMENSIONS, "bytes": 4 * n * (n + DIMENSIONS)},
    "group": "distances",
}
CASES = [
    function_case(tiled, params={"n": [32, 128, 512], "tile": [1, 8]}, **shared),
    function_case(by_axis, params={"n": [32, 128, 512]}, **shared),
]
