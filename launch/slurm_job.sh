#!/usr/bin/env bash
# The job that slurm.sh submits. Its arguments are the command that each task runs.
set -u

STOPPED_STATUS=75
is_stopping=''

# This script is signalled by `slurm.sh stop`, and when Slurm itself ends the job. It passes the
# signal on with scancel, because srun answers SIGTERM by killing the tasks before they can save.
trap 'is_stopping=yes; scancel --signal=TERM "$SLURM_JOB_ID"' TERM

# For the same reason srun gets a process group of its own.
set -m
# The first trainer to exit must not get the others killed while they save.
# Some versions of srun do not inherit the job's --cpus-per-task.
srun --label --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$@" &
step=$!
set +m

wait "$step"
status=$?
if [[ $is_stopping ]]; then
    # The signal has cut the first wait short.
    while kill -0 "$step" 2>/dev/null; do wait "$step"; done
    exit 143
fi
if ((status == STOPPED_STATUS)); then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
