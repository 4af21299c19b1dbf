"""The user's own cases: Python files that define `CASES`."""
