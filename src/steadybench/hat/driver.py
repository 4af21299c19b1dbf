"""The driver's calls are the harness's."""

from steadybench.measure.driver import L2_BYTES, Driver, Gpu

__all__ = ["L2_BYTES", "Driver", "Gpu"]
