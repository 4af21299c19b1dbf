"""The config's `architectures`: a base config and the keys to vary, as checkpoints with random weights."""
