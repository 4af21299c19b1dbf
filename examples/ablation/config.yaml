# From the repository's root:
#   steadybench run --configfile examples/ablation/config.yaml
architectures:
  base: {n_heads: 8, num_blocks: 3, vocab_size: 1024, max_context: 2048}
  vary:
    attention: [mha, gqa, mla]
    dim: [256, 512]
  match_params: [attention]   # at each dim, all three get the same number of parameters
suites: [decode]
decode: {contexts: [128, 2048]}
engines: [auto]
rounds: 2
pacing_budget_s: 5
