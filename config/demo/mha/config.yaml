# Multi-head attention: every query head has its own keys and values.
# A DantinoX config without weights: it runs with seeded random ones.
dim: 192
n_heads: 6
num_blocks: 3
expansion: 2
vocab_size: 256
max_context: 2048
attention: mha
