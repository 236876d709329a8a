#!/bin/bash
# Runs a job on Slurm: sbatch jobs/slurm.sh JOB.yaml [ARGUMENT ...]
# Every node needs the same Python environment and home folder.
#SBATCH --job-name=ray-eval
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=08:00:00
set -euo pipefail

ray get-auth-token --generate > /dev/null
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# Weights go to each node's own disk, and not to the shared home.
export RAY_EVAL_CACHE=${RAY_EVAL_CACHE:-/tmp/$USER/ray_eval}
# The deadline leaves time to score and store before Slurm ends the job.
srun ray symmetric-run --address "$head:6379" --min-nodes "$SLURM_JOB_NUM_NODES" \
    -- ray-eval run "$@" deadline=7h30m
