"""Checks what a run needs, before the run."""
