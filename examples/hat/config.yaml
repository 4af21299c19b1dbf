# From the repository's root, once example.so is built:
#   steadybench run --configfile examples/hat/config.yaml
suites: [hat]
hat:
  packages: [examples/hat/example.hat]
  sizes: {N: [1000, 100000]}
  references:
    scale_add: examples/hat/references.py:scale_add
    column_major_trace: examples/hat/references.py:column_major_trace
  flops: {scale_add: 2*N}
  bytes: {scale_add: 12*N}
