# snakemake --workflow-profile cluster-generic
# Keep the three commands of your scheduler. A device's `resources: {submit_args: ...}` adds a queue or account.
executor: cluster-generic
jobs: 50
keep-going: true
rerun-incomplete: true
rerun-triggers: [mtime]
scheduler: greedy
quiet: [host, reason]
latency-wait: 30
default-resources: {gpu: 0, submit_args: "''"}

# A job that has left the queue counts as a success; if its output is then missing, Snakemake retries it.

# Slurm
cluster-generic-submit-cmd: >-
  mkdir -p results/logs &&
  sbatch --parsable --output results/logs/cluster-%j.log --cpus-per-task {resources.cpus_per_task}
  --mem {resources.mem_mb} --time {resources.runtime}
  $([ {resources.gpu} = 0 ] || echo --gres gpu:{resources.gpu}) {resources.submit_args}
cluster-generic-status-cmd: sh -c 'squeue --noheader --job "$0" 2>/dev/null | grep -q . && echo running || echo success'
cluster-generic-cancel-cmd: scancel

# PBS Professional and OpenPBS
# cluster-generic-submit-cmd: >-
#   mkdir -p results/logs &&
#   qsub -V -j oe -o results/logs/ -l walltime={resources.runtime}:00
#   -l select=1:ncpus={resources.cpus_per_task}:mem={resources.mem_mb}mb$([ {resources.gpu} = 0 ] || echo :ngpus={resources.gpu})
#   {resources.submit_args}
# cluster-generic-status-cmd: sh -c 'qstat "$0" >/dev/null 2>&1 && echo running || echo success'
# cluster-generic-cancel-cmd: qdel

# Grid Engine. Memory is for each slot; `smp` and `gpu` are names that your site may spell otherwise.
# cluster-generic-submit-cmd: >-
#   mkdir -p results/logs &&
#   qsub -terse -V -cwd -j y -o results/logs/ -pe smp {resources.cpus_per_task}
#   -l h_rt=$(({resources.runtime} * 60)),mem_free=$(({resources.mem_mb} / {resources.cpus_per_task}))M
#   $([ {resources.gpu} = 0 ] || echo -l gpu={resources.gpu}) {resources.submit_args}
# cluster-generic-status-cmd: sh -c 'qstat -j "$0" >/dev/null 2>&1 && echo running || echo success'
# cluster-generic-cancel-cmd: qdel

# LSF. The wrapper cuts bsub's reply down to the job's number.
# cluster-generic-submit-cmd: >-
#   mkdir -p results/logs &&
#   sh -c 'bsub "$@" | grep -oE "[0-9]+" | head -n 1' bsub -o results/logs/cluster-%J.log
#   -n {resources.cpus_per_task} -W {resources.runtime} -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]"
#   $([ {resources.gpu} = 0 ] || echo -gpu num={resources.gpu}) {resources.submit_args}
# cluster-generic-status-cmd: sh -c 'bjobs -noheader -o stat "$0" 2>/dev/null | grep -qE "PEND|RUN|SUSP" && echo running || echo success'
# cluster-generic-cancel-cmd: bkill
