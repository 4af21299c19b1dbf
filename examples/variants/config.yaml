# From the repository's root:
#   steadybench run --configfile examples/variants/config.yaml
suites: [cases]
cases:
  files: [examples/variants/bench.py]
  params:
    distances: {n: [32, 128, 512, 1024]}
