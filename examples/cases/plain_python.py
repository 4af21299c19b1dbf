"""A plain function, with fixed arguments and an expected result."""

from steadybench import function_case

CASES = [function_case(sum, range(10_000), reference=lambda numbers: 49_995_000)]
