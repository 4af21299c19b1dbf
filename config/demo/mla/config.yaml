# Multi-head latent attention: one small vector per token is cached.
# A DantinoX config without weights: it runs with seeded random ones.
dim: 512
n_heads: 8
num_blocks: 3
expansion: 4
vocab_size: 1024
max_context: 4096
attention: mla
down_dim_q: 128
down_dim_kv: 64
rope_dim: 16
