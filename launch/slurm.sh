#!/usr/bin/env bash
# Trains on GPUs under Slurm, and requeues at each time limit until the run is finished.
#
#   slurm.sh NODES GPUS_PER_NODE -- ARGS    submit `python -m dn50_jax.main ARGS`
#
# The job runs in this folder, with the active environment's python, or else $PYTHON.
# --print shows the command without running it. Other options, such as --time, go to sbatch.

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

parse_arguments "$@"
expect_words NODES GPUS_PER_NODE
nodes=${words[0]} gpus=${words[1]}
[[ $nodes,$gpus =~ ^[1-9][0-9]*,[1-9][0-9]*$ ]] ||
    die "NODES and GPUS_PER_NODE must be counts, as in \`slurm.sh 2 8\`"
check_recipe

# JAX takes one GPU per task and picks it by the task's rank, so each task must see all its node's.
# The signal goes to the trainers, not the job's script, five minutes before the limit.
run sbatch --job-name=dn50 --nodes="$nodes" --ntasks-per-node="$gpus" --gpus-per-node="$gpus" \
    --cpus-per-task=8 --signal=TERM@300 --requeue --open-mode=append "${options[@]}" \
    "$CHECKOUT/launch/slurm_job.sh" "${PYTHON:-python}" "${TRAINER[@]}" "${training[@]}"
