"""The `steadybench` command."""
