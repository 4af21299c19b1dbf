# Snakemake picks this up by itself; the command line overrides it.
cores: 2 # for loads, tables and plots; a timed job always runs alone
keep-going: true
rerun-incomplete: true
rerun-triggers: [mtime] # the planner decides what to measure, by content
scheduler: greedy
quiet: [host, reason]
