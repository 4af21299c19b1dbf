"""How near each table's rows come to the calibrated peaks."""

from collections.abc import Iterator

from steadybench.report.limits import OVER_PEAK_PCT
from steadybench.report.page.answers import Answer, Found, Line, Tables
from steadybench.report.page.guides import Guide
from steadybench.report.units import figure

_GUIDE = Guide(
    "calibration",
    "The device's own peaks, from one round.",
    {
        "case": "The kernel: multiply-adds, dot products, a matrix product or a read.",
        "method": "What ran it.",
        "level": "The cache, or the main memory, that was read.",
        "capacity_mb": "How much the device's threads can keep at that level, in MB.",
        "peak_gflops_per_s": "The most 10⁹ floating-point operations a second. A multiply-add is two.",
        "peak_gb_per_s": "The fastest read, in GB a second.",
    },
    ("peak_gflops_per_s", "peak_gb_per_s", "capacity_mb"),
    naming=("case", "dtype", "level"),
    rounds_key="",
)


def answers(tables: Tables) -> Iterator[Found]:
    yield _GUIDE
    lines = []
    for name, table in tables.items():
        if "binding_limit" in table and len(
            rows := table[table["binding_limit"].astype(object).fillna("") != ""]
        ):
            shares = rows[["pct_of_peak_compute", "pct_of_peak_bandwidth"]].max(axis=1)
            span = " to ".join(dict.fromkeys(f"{figure(end, 2)}%" for end in (shares.min(), shares.max())))
            detail = f"{span}. Usual limit: {rows['binding_limit'].mode()[0]}."
            if faults := int((shares > OVER_PEAK_PCT).sum()):
                detail += f" Measuring faults, over the peak: {faults:,}."
            lines.append(Line("", name, detail))
    remark = "The lowest and highest of the rows' shares of the calibrated peak that binds each."
    yield Answer("Distance to the limit", lines, f"{remark} They are rough: peaks move with the machine too.")
