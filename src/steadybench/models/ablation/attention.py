"""The sizes that each kind of attention gets where a sweep does not give them."""

from __future__ import annotations

from steadybench.errors import BenchmarkError

GROUP = 4  # query heads for each key/value head, as in Llama 3 8B and Mistral 7B


def usual_kv_heads(heads: int) -> int:
    """The divisor nearest to groups of GROUP. One head is MQA, so it is the last resort."""
    divisors = [count for count in range(2, min(heads, 1 << 16)) if heads % count == 0]
    return min(divisors, key=lambda count: abs(count - heads / GROUP), default=1)


def in_proportion(kv_heads: int, heads: int, new_heads: int) -> int:
    """Groups of the same size, where the new heads can form them."""
    return kv_heads * new_heads // heads if kv_heads * new_heads % heads == 0 else usual_kv_heads(new_heads)


def kv_heads_for(kind: str | None, heads: int, varied: int | None, of_base: int | None) -> int:
    """`of_base` is None unless the base groups its heads."""
    usual = {"mha": heads, "mqa": 1, "gqa": of_base or usual_kv_heads(heads)}
    count = varied or usual.get(kind or "", of_base or heads)
    if kind in ("mha", "mqa") and count != usual[kind]:
        raise BenchmarkError(f"`{kind}` has {usual[kind]} key/value heads here, not {count}.")
    if kind in ("gqa", "mqa") and count >= heads:
        raise BenchmarkError(f"`{kind}` needs fewer key/value heads ({count}) than query heads ({heads}).")
    if heads % count:
        raise BenchmarkError(f"{heads} query heads cannot be shared among {count} key/value heads.")
    return count


def latent_sizes(dim: int, head_size: int) -> dict[str, int]:
    """DantinoX's own defaults do not follow the model's size: a small model would cache more than with MHA."""
    return {
        "down_dim_q": max(dim // 2, 1),
        "down_dim_kv": max(dim // 4, 1),
        "rope_dim": max(head_size // 4 * 2, 2),  # half a head, and even
    }


def split(dim: int, part: int, what: str) -> int:
    if dim % part:
        raise BenchmarkError(f"a width of {dim} is not a multiple of {what} ({part}).")
    return dim // part
