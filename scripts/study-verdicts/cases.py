"""The selected workload as a file of cases."""

from workloads import selected

from steadybench import BenchmarkCase

CASES = [
    BenchmarkCase(
        name="work",
        group="study",
        params=({},),
        setup=lambda params: selected(),
        prepare=lambda work: work,
        run=lambda work: work(),
        modes=("hot_op",),
    )
]
