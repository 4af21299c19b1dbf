"""The requests that the section `serving` describes, and the points that each needs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from steadybench.errors import BenchmarkError

PREFILL, STEP = "prefill", "decode"  # the cases of requests.csv
# An answer that adds no more than this share to its prompt is timed only where it ends, which errs on the slow side.
SHORT_ANSWER = 0.1


@dataclass(frozen=True)
class Request:
    prompt_tokens: int
    output_tokens: int

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    @property
    def steps(self) -> int:
        """The prefill gives the first token."""
        return self.output_tokens - 1

    @property
    def contexts(self) -> tuple[int, ...]:
        """Those at which its steps are timed."""
        if not self.steps:
            return ()
        is_short = self.output_tokens <= SHORT_ANSWER * self.prompt_tokens
        return (self.tokens,) if is_short else (self.prompt_tokens, self.tokens)

    def __str__(self) -> str:
        return f"{self.prompt_tokens:,} token{'s' * (self.prompt_tokens != 1)} in, {self.output_tokens:,} out"


def requests_of(prompt_tokens: Sequence[int] | None, output_tokens: Sequence[int] | None) -> list[Request]:
    return list(itertools.starmap(Request, itertools.product(prompt_tokens or (), output_tokens or ())))


def require_both(prompt_tokens: Sequence[int] | None, output_tokens: Sequence[int] | None) -> None:
    given = {"prompt_tokens": prompt_tokens, "output_tokens": output_tokens}
    if absent := [f"`serving.{name}`" for name, value in given.items() if value is None]:
        raise BenchmarkError(
            f"capacity.csv needs the size of a request. Set {' and '.join(absent)}, "
            "as in `serving: {prompt_tokens: 1000, output_tokens: 200}`."
        )


def sizes_of(batch_sizes: Sequence[int]) -> list[int]:
    """A request that finds the server idle is a batch of one."""
    return sorted({1, *batch_sizes})
