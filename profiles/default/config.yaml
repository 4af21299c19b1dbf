# Snakemake picks this up by itself; the command line overrides it.
cores: 1
keep-going: true
rerun-incomplete: true
rerun-triggers: [mtime] # the planner decides what to measure, by content
scheduler: greedy
quiet: [host, reason]
