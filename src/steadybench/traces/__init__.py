"""Reads JAX and torch profiler traces, and finds the time that kernels ran in them."""
