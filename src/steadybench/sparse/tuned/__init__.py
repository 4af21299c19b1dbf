"""The tuned CPU path: kernel maps and convolutions in C++, built on first use."""

from steadybench.sparse.tuned.library import KeysTooWide
from steadybench.sparse.tuned.plan import generate, match, why_not

__all__ = ["KeysTooWide", "generate", "match", "why_not"]
