#!/usr/bin/env bash
# Trains on a Cloud TPU slice.
#
#   tpu.sh create NAME TYPE     make the slice; TYPE is, for example, v5litepod-16
#   tpu.sh install NAME         copy this checkout to every worker and install it
#   tpu.sh start NAME -- ARGS   start or resume `python -m dn50_jax.main ARGS`, detached
#   tpu.sh logs NAME            follow the run's log, or only that of --worker=N
#   tpu.sh stop NAME            make the run save and exit, and wait for that
#   tpu.sh delete NAME          delete the slice
#
# --print shows the commands without running them. Other options, such as --zone, go to gcloud.

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

tpu_vm() {
    run gcloud compute tpus tpu-vm "$@" "${options[@]}"
}

on_all_workers() {
    tpu_vm ssh "$name" --worker=all --command="$(quote bash tpu_worker.sh "$@")"
}

create() {
    if [[ ! $(value_of --version "${options[@]}") ]]; then
        case $1 in
            v4-*) options+=(--version=tpu-ubuntu2204-base) ;;
            v5litepod-*) options+=(--version=v2-alpha-tpuv5-lite) ;;
            v6e-*) options+=(--version=v2-alpha-tpuv6e) ;;
            *) die "no runtime is known for $(quote "$1"); add --version=RUNTIME" ;;
        esac
    fi
    tpu_vm create "$name" --accelerator-type="$1"
}

# Only the package's sources are copied, so keys, runs and environments stay on this machine.
pack() (
    cd "$CHECKOUT"
    run tar -czf "$1" -C "$CHECKOUT" --exclude='.*' --exclude=__pycache__ \
        pyproject.toml README.md LICENSE dn50_jax configs/*.py
)

# gcloud copies to several workers only if a running SSH agent holds its key.
add_key_to_agent() {
    local key
    key=$(value_of --ssh-key-file "--ssh-key-file=$HOME/.ssh/google_compute_engine" "${options[@]}")
    key=${key/#\~/$HOME}
    # gcloud makes the key on its first connection.
    [[ -f $key ]] || tpu_vm ssh "$name" --command=true
    if [[ ${SSH_AUTH_SOCK-} ]] && { [[ $print_only ]] || ! ssh-add -T "$key.pub" 2>/dev/null; }; then
        run ssh-add "$key" || die "gcloud needs its key in the SSH agent; run \`ssh-add $key\`"
    fi
}

install() {
    archive=$(mktemp)
    trap 'rm -f "$archive"' EXIT
    pack "$archive"
    add_key_to_agent
    tpu_vm scp "$archive" "$CHECKOUT/launch/tpu_worker.sh" "$name:" --worker=all
    on_all_workers install "${archive##*/}"
}

start() {
    check_recipe
    check_shared_workdir
    on_all_workers start "${TRAINER[@]}" "${training[@]}"
}

# Any worker may be process 0, which logs the run's progress. The others log only their errors.
logs() {
    [[ $(value_of --worker "${options[@]}") ]] || options+=(--worker=all)
    tpu_vm ssh "$name" --command="bash tpu_worker.sh logs"
}

parse_arguments "$@"
action=${words[0]} name=${words[1]}
case $action in
    create) expect_words create NAME TYPE ;;
    install | start | logs | stop | delete) expect_words "$action" NAME ;;
    *) die "there is no action $(quote "$action"); see --help" ;;
esac
check_name "$name"
case $action in
    create) create "${words[2]}" ;;
    install) install ;;
    start) start ;;
    logs) logs ;;
    stop) on_all_workers stop ;;
    delete) tpu_vm delete "$name" ;;
esac
