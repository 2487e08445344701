#!/usr/bin/env bash
# Trains on TPUs in a GKE cluster, through xpk.
#
#   gke.sh build IMAGE      build this checkout into an image and push it
#   gke.sh start NAME IMAGE --cluster=CLUSTER --tpu-type=TYPE -- ARGS
#                           start or resume `python -m dn50_jax.main ARGS`
#   gke.sh logs NAME        follow every pod's log
#   gke.sh delete NAME --cluster=CLUSTER
#                           make the run save and exit, and remove the workload
#
# --print shows the commands without running them. Other options go to docker, xpk or kubectl.

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

# xpk pastes the image's name into shell commands of its own, unquoted.
check_image() {
    [[ $1 =~ ^[[:alnum:]][[:alnum:]._/:@-]*$ ]] ||
        die "$(quote "$1") cannot be an image; give HOST/PROJECT/REPOSITORY/NAME:TAG"
}

build() {
    check_image "$1"
    run docker buildx build --platform=linux/amd64 --file="$CHECKOUT/launch/Dockerfile" \
        --tag="$1" --push "${options[@]}" "$CHECKOUT"
}

start() {
    check_name "$1"
    check_image "$2"
    check_recipe
    check_shared_workdir
    # xpk signals only the command's subshell, so `exec` puts the trainer in its place. Exit status
    # 74 is a transient fault, such as a bucket's, and 75 means that the run saved and can resume.
    run xpk workload create --workload="$1" --docker-image="$2" \
        --command="$(quote exec python "${TRAINER[@]}" "${training[@]}")" \
        --termination-grace-period-seconds=300 --restart-on-exit-codes=74,75 --max-restarts=50 \
        "${options[@]}"
}

logs() {
    check_name "$1"
    run kubectl logs --selector="xpk.google.com/workload=$1" --follow --prefix --tail=100 \
        --max-log-requests=256 "${options[@]}"
}

delete() {
    # Given no name, xpk would delete every workload in the cluster.
    check_name "$1"
    run xpk workload delete --workload="$1" "${options[@]}"
}

parse_arguments "$@"
action=${words[0]}
case $action in
    build) expect_words build IMAGE ;;
    start) expect_words start NAME IMAGE ;;
    logs | delete) expect_words "$action" NAME ;;
    *) die "there is no action $(quote "$action"); see --help" ;;
esac
"${words[@]}"
