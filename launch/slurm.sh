#!/usr/bin/env bash
# Trains on GPUs under Slurm, and requeues at each time limit until the run is finished.
#
#   slurm.sh NODES GPUS_PER_NODE -- ARGS    submit `python -m dn50_jax.main ARGS`
#   slurm.sh stop JOB                       make the run save and end, without requeueing
#
# The job runs in this folder, with the active environment's python, or else $PYTHON.
# --print shows the command without running it. Other options, such as --time, go to sbatch.

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

MAX_NOTICE_SECONDS=300
# Slurm may signal the time limit a minute early, and the trainers need another minute to start.
MIN_LIMIT_SECONDS=180

# Prints the shortest time limit that the job may get, as the user wrote it.
time_limit() {
    local word long=()
    for word in "${options[@]}"; do
        case $word in
            -t) long+=(--time) ;;
            -t*) long+=("--time=${word#-t}") ;;
            *) long+=("$word") ;;
        esac
    done
    word=$(value_of --time-min "${long[@]}")
    printf %s "${word:-$(value_of --time "--time=${SBATCH_TIMELIMIT-}" "${long[@]}")}"
}

# Converts M, M:S, H:M:S, D-H, D-H:M or D-H:M:S to seconds. Anything else gives 0: no limit.
in_seconds() {
    local days=0 hours=0 minutes=0 seconds=0
    if [[ $1 =~ ^[0-9]+-[0-9]+(:[0-9]+){0,2}$ ]]; then
        IFS=:- read -r days hours minutes seconds <<<"$1"
    elif [[ $1 =~ ^[0-9]+(:[0-9]+){2}$ ]]; then
        IFS=: read -r hours minutes seconds <<<"$1"
    elif [[ $1 =~ ^[0-9]+(:[0-9]+)?$ ]]; then
        IFS=: read -r minutes seconds <<<"$1"
    fi
    echo $((((10#$days * 24 + 10#$hours) * 60 + 10#${minutes:-0}) * 60 + 10#${seconds:-0}))
}

submit() {
    local nodes=$1 gpus=$2 limit notice=$MAX_NOTICE_SECONDS
    [[ $nodes,$gpus =~ ^[1-9][0-9]*,[1-9][0-9]*$ ]] ||
        die "NODES and GPUS_PER_NODE must be counts, as in \`slurm.sh 2 8\`"
    check_recipe
    limit=$(in_seconds "$(time_limit)")
    if ((limit > 0)); then
        ((limit >= MIN_LIMIT_SECONDS)) || die "that leaves no time to train; give --time=3 or more"
        ((limit / 5 >= notice)) || notice=$((limit / 5))
    fi
    # JAX takes one GPU per task and picks it by the task's rank, so each task must see all of its
    # node's GPUs. The signal before the time limit goes to the trainers, not to the job's script.
    run sbatch --job-name=dn50 --nodes="$nodes" --ntasks-per-node="$gpus" --gpus-per-node="$gpus" \
        --cpus-per-task=8 --signal="TERM@$notice" --requeue --open-mode=append "${options[@]}" \
        "$CHECKOUT/launch/slurm_job.sh" "${PYTHON:-python}" "${TRAINER[@]}" "${training[@]}"
}

stop() {
    [[ $1 =~ ^[0-9]+$ ]] || die "JOB must be the job's number, which squeue shows"
    # A job that waits in the queue has saved already, or has not begun.
    run scancel --state=PENDING "${options[@]}" "$1"
    run scancel --state=RUNNING --batch --signal=TERM "${options[@]}" "$1"
}

parse_arguments "$@"
if [[ ${words[0]} == stop ]]; then
    expect_words stop JOB
    stop "${words[1]}"
else
    expect_words NODES GPUS_PER_NODE
    submit "${words[@]}"
fi
