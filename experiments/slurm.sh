#!/bin/bash
# One run over several nodes, which resumes by itself after a preemption or the time limit:
#   sbatch experiments/slurm.sh --workdir=runs/ycb --flagfile=experiments/pick_ycb.flags
# Activate the environment first. The workdir and RMA2_CACHE must be on a disk that all nodes share.
#SBATCH --job-name=rma2
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -u

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
hosts=(--coordinator="$first:$((20000 + SLURM_JOB_ID % 10000))" --num_hosts="$SLURM_NTASKS")
# shellcheck disable=SC2016  # Each task expands its own number.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  bash -c 'exec rma2-train "$@" --host_index="$SLURM_PROCID"' rma2-train "${hosts[@]}" "$@" &
step=$!

# SLURM itself requeues a preempted job, because of --requeue. USR1 warns of the time limit.
# SIGTERM is left alone, since scancel sends it too.
requeue() {
  scancel --signal=TERM "$SLURM_JOB_ID.0"
  wait "$step"
  exec scontrol requeue "$SLURM_JOB_ID"
}
trap requeue USR1
wait "$step"
