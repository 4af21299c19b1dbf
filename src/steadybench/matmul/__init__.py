"""A tiled Pallas matrix product against XLA's and torch's."""
