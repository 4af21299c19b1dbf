# snakemake --workflow-profile slurm
# Each job's cores, memory and time are estimated. Partitions and GPUs are set by device: see docs/reference/cluster.md.
executor: slurm
jobs: 50
keep-going: true
rerun-incomplete: true
rerun-triggers: [mtime]
scheduler: greedy
quiet: [host, reason]
latency-wait: 30
slurm-status-command: squeue # with sacct, the plugin waits for ever on a job that was cancelled
slurm-init-seconds-before-status-checks: 10
