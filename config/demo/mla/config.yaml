# Multi-head latent attention: one small vector per token is cached.
# A DantinoX config without weights: it runs with seeded random ones.
dim: 128
n_heads: 8
num_blocks: 2
expansion: 2
vocab_size: 256
max_context: 2048
attention: mla
down_dim_q: 64
down_dim_kv: 32
rope_dim: 16
