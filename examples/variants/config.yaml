# From the repository's root:
#   steadybench run --configfile examples/variants/config.yaml
suites: [cases]
cases:
  files: [examples/variants/bench.py]
  params:
    tiled: {tile: [1, 8, 64]}
