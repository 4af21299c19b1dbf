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

# A job counts as a success once the scheduler says that it is over; if its output is then missing, Snakemake
# retries it. A query that fails counts as `running`, or a job would be submitted again while it still runs.

# Slurm
cluster-generic-submit-cmd: >-
  mkdir -p results/logs &&
  sbatch --parsable --output results/logs/cluster-%j.log --cpus-per-task {resources.cpus_per_task}
  --mem {resources.mem_mb} --time {resources.runtime}
  $([ {resources.gpu} = 0 ] || echo --gres gpu:{resources.gpu}) {resources.submit_args}
cluster-generic-status-cmd: >-
  sh -c 'said=$(squeue --noheader --job "$0" 2>&1); case $?:$said in
  0:|*"Invalid job id specified"*) echo success;; 0:*) echo running;;
  *) echo "$said" >&2; echo running;; esac'
cluster-generic-cancel-cmd: scancel

# PBS Professional and OpenPBS
# cluster-generic-submit-cmd: >-
#   mkdir -p results/logs &&
#   qsub -V -j oe -o results/logs/ -l walltime={resources.runtime}:00
#   -l select=1:ncpus={resources.cpus_per_task}:mem={resources.mem_mb}mb$([ {resources.gpu} = 0 ] || echo :ngpus={resources.gpu})
#   {resources.submit_args}
# cluster-generic-status-cmd: >-
#   sh -c 'said=$(qstat "$0" 2>&1); case $?:$said in
#   *"Unknown Job Id"*|*"Job has finished"*) echo success;; 0:*) echo running;;
#   *) echo "$said" >&2; echo running;; esac'
# cluster-generic-cancel-cmd: qdel

# Grid Engine. Memory is for each slot; `smp` and `gpu` are names that your site may spell otherwise.
# cluster-generic-submit-cmd: >-
#   mkdir -p results/logs &&
#   qsub -terse -V -cwd -j y -o results/logs/ -pe smp {resources.cpus_per_task}
#   -l h_rt=$(({resources.runtime} * 60)),mem_free=$(({resources.mem_mb} / {resources.cpus_per_task}))M
#   $([ {resources.gpu} = 0 ] || echo -l gpu={resources.gpu}) {resources.submit_args}
# cluster-generic-status-cmd: >-
#   sh -c 'said=$(qstat -j "$0" 2>&1); case $?:$said in
#   *"Following jobs do not exist"*) echo success;; 0:*) echo running;;
#   *) echo "$said" >&2; echo running;; esac'
# cluster-generic-cancel-cmd: qdel

# LSF. The wrapper cuts bsub's reply down to the job's number, and fails without one.
# cluster-generic-submit-cmd: >-
#   mkdir -p results/logs &&
#   sh -c 'bsub "$@" | grep -oE "^Job <[0-9]+>" | grep -oE "[0-9]+"' bsub -o results/logs/cluster-%J.log
#   -n {resources.cpus_per_task} -W {resources.runtime} -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]"
#   $([ {resources.gpu} = 0 ] || echo -gpu num={resources.gpu}) {resources.submit_args}
# cluster-generic-status-cmd: >-
#   sh -c 'said=$(bjobs -noheader -o stat "$0" 2>&1); case $?:$said in
#   0:*DONE*|0:*EXIT*|*"Job <$0> is not found"*) echo success;; 0:*) echo running;;
#   *) echo "$said" >&2; echo running;; esac'
# cluster-generic-cancel-cmd: bkill
