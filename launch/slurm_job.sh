#!/usr/bin/env bash
# The job that slurm.sh submits. Its arguments are the command that each task runs.
set -u

STOPPED_STATUS=75

# This script is signalled only when Slurm itself ends the job, as on scancel. Bash holds the trap
# until srun returns, which leaves the trainers time to save, and the job is then not requeued.
trap 'exit 143' TERM

# The first trainer to exit must not get the others killed while they save.
# Some versions of srun do not inherit the job's --cpus-per-task.
srun --label --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$@"
status=$?

if ((status == STOPPED_STATUS)); then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
