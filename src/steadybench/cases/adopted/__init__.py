"""Benchmarks that were written for pytest-benchmark or asv, as case files."""
