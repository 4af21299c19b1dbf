"""The tokens that every engine is given, and the check of the logits that it gives back."""

import numpy as np

from steadybench.errors import WrongOutput

LOAD_CHECK_TOKENS = 12  # past DantinoX's default window of 5, and still quick for a large model
# The error allowed between two ways to one token's logits, as a share of their spread (both root
# mean squares). Rounding gives about 1e-6 in float32, 2e-3 in float16 and 1e-2 in bfloat16, and 3e-2 with the
# decoder's 8-bit activations; unrelated logits give 1.4.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.15, "float16": 0.05, "int8": 0.15}
# In 16 bits or fewer, rounding can send a token to another expert.
ROUTED_BFLOAT16_TOLERANCE = 0.7


def prompt(vocab_size: int, length: int) -> np.ndarray:
    """Seeded token ids. A shorter prompt is the start of a longer one."""
    return (np.random.default_rng(0).random(length) * vocab_size).astype(np.int32)


def step_tokens(vocab_size: int, batch_size: int, context: int) -> np.ndarray:
    """The first and last sequences go on with the prompt, so that they can be checked.

    The others get other tokens: if all were alike, they would all choose the same experts.
    """
    tokens = np.random.default_rng(1).integers(vocab_size, size=batch_size, dtype=np.int32)
    tokens[[0, -1]] = prompt(vocab_size, context)[-1]
    return tokens


def tolerance(dtype: str, has_experts: bool) -> float:
    return ROUTED_BFLOAT16_TOLERANCE if has_experts and dtype != "float32" else TOLERANCES[dtype]


def disagreement(logits: np.ndarray, expected: np.ndarray, may_shift: bool = False) -> np.ndarray:
    """For each token of [..., vocabulary], the error as a share of the spread.

    With `may_shift`, what is added to all of a token's logits does not count. That changes no prediction, and
    with 8-bit activations it can be five times the rest of the error.
    """
    if not (np.isfinite(logits).all() and np.isfinite(expected).all()):
        raise WrongOutput("the logits are not finite: the weights hold NaN or overflow")
    apart = np.subtract(logits, expected, dtype=np.float64)
    error = apart.std(-1) if may_shift else np.sqrt(np.square(apart).mean(-1))
    # Logits that are all alike have no spread, but are rounded all the same.
    spread = np.maximum(expected.std(-1, dtype=np.float64), 0.01 * np.abs(expected).max(-1))
    return error / np.maximum(spread, np.finfo(np.float32).tiny)


def require_agreement(
    logits: np.ndarray, expected: np.ndarray, allowed: float, what: str, may_shift: bool = False
) -> None:
    """Both are [..., vocabulary]; every token's logits must agree."""
    if (worst := disagreement(logits, expected, may_shift).max(initial=0)) > allowed:
        raise WrongOutput(
            f"{what}: the logits differ by {worst:.2g} of their spread, and {allowed} is allowed"
        )


def require_step_agreement(
    logits: np.ndarray, expected: np.ndarray, allowed: float, may_shift: bool = False
) -> None:
    """For the logits [batch, vocabulary] of `step_tokens`."""
    if not np.isfinite(logits).all():
        raise WrongOutput("the logits are not finite: the weights hold NaN or overflow")
    require_agreement(
        logits[[0, -1]], expected, allowed, "the decode step disagrees with the full pass", may_shift
    )
