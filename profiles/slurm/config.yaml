# snakemake --workflow-profile slurm
# Each job's cores, memory and time are estimated. Partitions and GPUs are set by device: see docs/cluster.md.
executor: slurm
jobs: 50
keep-going: true
rerun-incomplete: true
rerun-triggers: [mtime]
scheduler: greedy
quiet: [host, reason]
latency-wait: 30
slurm-no-account: true # the plugin's guess can be wrong; give a device `resources: {account: NAME}` instead
slurm-init-seconds-before-status-checks: 10
