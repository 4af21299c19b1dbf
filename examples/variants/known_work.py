"""Variants whose true speed-ups are known: 200 over `share`, where 1100 is the same as 100."""

from itertools import repeat

from steadybench import function_case


def work(n, share):
    for _ in repeat(None, n * (share % 1000) // 100):
        pass
    return n


def plain(n):
    return work(n, 200)


PARAMS = {"n": [20_000, 100_000, 400_000], "share": [100, 1100, 105, 150]}
CASES = [function_case(work, inputs=lambda n: n, params=PARAMS, reference=plain)]
