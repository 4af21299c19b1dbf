# Multi-head latent attention: one small vector per token is cached.
# A DantinoX config without weights: it runs with seeded random ones.
dim: 192
n_heads: 6
num_blocks: 3
expansion: 2
vocab_size: 256
max_context: 2048
attention: mla
down_dim_q: 96
down_dim_kv: 64
rope_dim: 16
