# From the repository's root:
#   steadybench run --configfile examples/own_model/config.yaml
checkpoints:
  - {path: examples/own_model/runs/nano, adapter: examples/own_model/nano.py}
  - {path: examples/own_model/runs/flax, adapter: examples/own_model/flax_gpt.py}
suites: [prefill, decode, batch]
prefill: {lengths: [64, 256]}
decode: {contexts: [64, 256, 1024]}
batch: {sizes: [1, 4, 16], context: 64}
