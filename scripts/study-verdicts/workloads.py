"""The work that the study times: equal steps, of which a slower side really does more.

STUDY_WORKLOAD and STUDY_STEPS select it, so that steadybench and pyperf run the same function.
"""

import os

import numpy as np

STEPS = 20  # so one more is 5% more work, and two more 10%
EXTRA_STEPS = {"numpy-compute": 1, "jax-compute": 1, "numpy-memory": 2, "jax-memory": 2}
SIDE = 192  # three float32 matrices of this side fit in a core's own cache
BLOCK_SHAPE = (1024, 1024)  # 4 MB a step, so a call reads 80 MB: past the last cache of most machines


def make(name: str, steps: int):
    """A function of no arguments that returns when its work is done."""
    library, bound = name.split("-")
    random = np.random.default_rng(0)
    if bound == "compute":
        matrices = [random.standard_normal((SIDE, SIDE), np.float32) / SIDE**0.5] * steps
        start = random.standard_normal((SIDE, SIDE), np.float32)
    else:
        block = random.standard_normal(BLOCK_SHAPE, np.float32) / BLOCK_SHAPE[0] ** 0.5
        matrices = [block.copy() for _ in range(steps)]
        start = random.standard_normal(BLOCK_SHAPE[0], np.float32)

    def chain(matrices, value):
        for matrix in matrices:
            value = matrix @ value
        return value

    if library == "numpy":
        return lambda: chain(matrices, start)
    import jax

    placed = {id(matrix): jax.numpy.array(matrix) for matrix in matrices}
    arguments = [placed[id(matrix)] for matrix in matrices], jax.numpy.array(start)
    compiled = jax.jit(chain)
    return lambda: compiled(*arguments).block_until_ready()


def selected():
    return make(os.environ["STUDY_WORKLOAD"], int(os.environ["STUDY_STEPS"]))


if __name__ == "__main__":
    import pyperf

    runner = pyperf.Runner()
    runner.parse_args()
    runner.bench_func("work", selected() if runner.args.worker else int)
