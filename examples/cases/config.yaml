# From the repository's root:
#   steadybench run --configfile examples/cases/config.yaml
suites: [cases]
cases:
  files: [examples/cases]
