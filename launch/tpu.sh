#!/usr/bin/env bash
# Trains on a Cloud TPU slice.
#
#   tpu.sh create NAME TYPE     make the slice; TYPE is such as v5litepod-16
#   tpu.sh install NAME         copy this checkout to every worker and install it
#   tpu.sh start NAME -- ARGS   start or resume `python -m dn50_jax.main ARGS`, detached
#   tpu.sh logs NAME            follow worker 0's log, or that of --worker=N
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

# Only what the package is built from travels, so keys, runs and environments stay here.
pack() (
    cd "$CHECKOUT"
    run tar -czf "$1" -C "$CHECKOUT" --exclude='.*' --exclude=__pycache__ \
        pyproject.toml README.md LICENSE dn50_jax configs/*.py
)

install() {
    archive=$(mktemp)
    trap 'rm -f "$archive"' EXIT
    pack "$archive"
    tpu_vm scp "$archive" "$CHECKOUT/launch/tpu_worker.sh" "$name:" --worker=all
    on_all_workers install "${archive##*/}"
}

start() {
    check_recipe
    check_shared_workdir
    on_all_workers start "${TRAINER[@]}" "${training[@]}"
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
    logs) tpu_vm ssh "$name" --command="bash tpu_worker.sh logs" ;;
    stop) on_all_workers stop ;;
    delete) tpu_vm delete "$name" ;;
esac
