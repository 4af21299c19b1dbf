# Grouped-query attention: four query heads share each key/value head.
# A DantinoX config without weights: it runs with seeded random ones.
dim: 512
n_heads: 8
num_blocks: 3
expansion: 4
vocab_size: 1024
max_context: 4096
attention: gqa
kv_heads: 2
