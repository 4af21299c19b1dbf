"""Runs in the worker: makes a case of each point."""

import numpy as np

from steadybench import BenchmarkCase, WrongOutput


def build(subject, device):
    return make_case


def make_case(point):
    return BenchmarkCase(
        name=point.case,
        group="sorting",
        params=(point.params,),
        setup=lambda params: np.random.default_rng(0).permutation(params["size"]),
        prepare=lambda values: values,
        run=lambda values: np.sort(values, kind=point.params["kind"]),
        check=check,
        units=("elements",),
    )


def check(params, values, prepared, output):
    if not np.array_equal(output, np.arange(params["size"])):
        raise WrongOutput("the output is not the input in order")
