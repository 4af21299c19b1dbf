"""A compiled function. The harness waits for its result, and leaves compilation out of the time."""

import jax
import scipy.special

from steadybench import function_case

CASES = [
    function_case(
        jax.jit(jax.nn.softmax),
        inputs=lambda rows: jax.random.normal(jax.random.key(0), (rows, 1024)),
        params={"rows": [256]},
        reference=lambda x: scipy.special.softmax(jax.device_get(x), axis=-1),
    )
]
