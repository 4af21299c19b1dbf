"""The work that the study times: equal steps, of which a slower side really does more.

A step changes nothing that the one before it has not, so both sides give the same output. Each side of a trial is a
copy of this file with a few more lines, which name the workload and its steps.
"""

STEPS = 100  # so each further one is 1% more work
COMPUTE, MEMORY = ("python-compute", "numpy-compute", "jax-compute"), ("numpy-memory", "jax-memory")
LOOP = 600  # iterations in a step of pure Python
SIDE = 112  # three float32 matrices of this side fit in a core's own cache
BLOCK_SIDE = 448  # 0.8 MB a step, so a call reads 80 MB: past the last cache of most machines


def make(name: str, steps: int):
    """A function of no arguments that returns when its work is done."""
    library, bound = name.split("-")
    if library == "python":
        return lambda: _count(steps)
    import numpy as np

    side = SIDE if bound == "compute" else BLOCK_SIDE
    centring = np.eye(side, dtype=np.float32) - np.float32(1 / side)
    matrices = [centring] * steps if bound == "compute" else [centring.copy() for _ in range(steps)]
    start = np.random.default_rng(0).standard_normal((side, side) if bound == "compute" else side, np.float32)
    if library == "numpy":
        return lambda: _chain(matrices, start)
    import jax

    if bound == "compute":
        compiled = jax.jit(lambda matrix, value: jax.lax.fori_loop(0, steps, lambda _, x: matrix @ x, value))
        arguments = jax.device_put((centring, start))
    else:  # as one product, since a chain of a hundred takes seconds to compile
        compiled = jax.jit(lambda rows, value: (rows @ value).reshape(steps, side).max(0))
        arguments = jax.device_put((np.concatenate(matrices), start))
    return lambda: compiled(*arguments).block_until_ready()


def _count(steps: int) -> int:
    for _ in range(steps):
        total = 0
        for number in range(LOOP):
            total += number * number
    return total


def _chain(matrices, value):
    for matrix in matrices:
        value = matrix @ value
    return value
