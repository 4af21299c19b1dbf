# A mixture of experts: each token runs 2 of 8, which together are as wide as the others' MLP.
# A DantinoX config without weights: it runs with seeded random ones.
dim: 512
n_heads: 8
num_blocks: 3
expansion: 2
vocab_size: 1024
max_context: 4096
attention: mha
ffn: moe
n_experts: 8
top_k: 2
