# From the repository's root:
#   steadybench run --configfile examples/ablation/config.yaml
architectures:
  base: {n_heads: 8, num_blocks: 3, vocab_size: 1024, max_context: 2048}
  vary:
    attention: [mha, gqa, mla]
    dim: [256, 512]
  match_params: [attention]   # at each dim, all three get the same number of parameters
suites: [decode, train, breakdown]
decode: {contexts: [128, 2048]}
train: {batch_sizes: [2], lengths: [256]}
engines: [auto]
rounds: 2           # leave out these two for narrower intervals
pacing_budget_s: 4
tables:
  step: {table: decode, rows: [dim, attention], columns: context, value: steady_ms}
plots:
  step: {table: decode, x: context, y: steady_ms, colour: attention, panel: dim}
