"""Sets each op of the catalogue up: its inputs, the timed call, its check and its work."""
