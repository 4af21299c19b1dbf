# Multi-head attention: every query head has its own keys and values.
# A DantinoX config without weights: it runs with seeded random ones.
dim: 128
n_heads: 8
num_blocks: 2
expansion: 2
vocab_size: 256
max_context: 2048
attention: mha
