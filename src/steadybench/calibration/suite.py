"""The suite `calibration`. Its points do not depend on the planning host, which may not be the one measured."""

from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject
from steadybench.plugin.kinds import EVERY_SUITE, Derived, PlanContext, Suite
from steadybench.toolchain.build import compiler_version

# Kind of device: its builder's module, the libraries that it uses, and each case's dtypes or levels.
_PLANS = {
    "cpu": (
        "cpu",
        ("torch",),
        {
            "fma": ("float32", "float64"),
            "dot": ("int8", "bfloat16"),
            "matmul": ("float32", "float64", "bfloat16", "float16"),
            "read": ("L1", "L2", "L3", "memory"),
        },
    ),
    "cuda": (
        "cuda",
        ("torch",),
        {"matmul": ("float32", "tfloat32", "float64", "bfloat16", "float16"), "read": ("L2", "memory")},
    ),
    "tpu": ("tpu", ("jax", "jaxlib", "libtpu"), {"matmul": ("float32", "bfloat16"), "read": ("memory",)}),
}
COLUMNS = ("dtype", "level", "peak_gflops_per_s", "peak_gb_per_s", "capacity_mb", "method")


def _point(case: str, value: str) -> Point:
    params = {"level" if case == "read" else "dtype": value}
    return Point(case, params, columns=params)


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    module, libraries, cases = _PLANS[device.kind]
    return [
        Subject(
            suite="calibration",
            name="peaks",
            builder=f"steadybench.calibration.{module}:build",
            points=tuple(_point(case, value) for case, values in cases.items() for value in values),
            identity={"compiler": compiler_version(cxx=False)} if device.kind == "cpu" else {},
            libraries=libraries,
            rounds=1,
            memory_mb=4000,
            seconds_per_point=2.0,
        )
    ]


SUITE = Suite(
    "calibration",
    subjects,
    columns=COLUMNS,
    naming=("dtype", "level"),
    plots=(Derived("roofline", "steadybench.calibration.roofline:roofline", EVERY_SUITE),),
    answers=("steadybench.calibration.answers:answers",),
    rank=1000,
)
