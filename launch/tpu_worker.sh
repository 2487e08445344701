#!/usr/bin/env bash
# The half of tpu.sh that runs on each worker. It keeps everything in ~/dn50.
set -euo pipefail

ROOT=$HOME/dn50
LOG=$ROOT/train.log
PYTHON=$ROOT/venv/bin/python

die() {
    echo "error: $1" >&2
    exit 1
}

# A run holds the lock on descriptor 9, which the system releases however the run ends.
claim() {
    flock --nonblock 9 || die "a run is in progress; end it with \`tpu.sh stop\` first"
    rm -f "$ROOT/pid"
}

install() {
    claim
    rm -rf "$ROOT/checkout"
    mkdir "$ROOT/checkout"
    tar -xzf "$1" -C "$ROOT/checkout"
    # The system's Python is too old, and uv brings its own.
    python3 -m pip install --quiet --user uv
    python3 -m uv venv --quiet --allow-existing --python 3.14 "$ROOT/venv"
    python3 -m uv pip install --quiet --python "$PYTHON" --editable "$ROOT/checkout[tpu,gcs]"
    rm "$1"
}

supervise() {
    local status=0
    trap '' HUP
    "$PYTHON" "$@" 9>&- &
    echo $! >"$ROOT/pid"
    wait $! || status=$?
    echo "The trainer exited with status $status."
}

start() {
    [[ -x $PYTHON ]] || die "nothing is installed here; run \`tpu.sh install\` first"
    claim
    cd "$ROOT/checkout"
    # All three streams are redirected, so that ssh returns at once.
    supervise "$@" </dev/null >>"$LOG" 2>&1 &
}

stop() {
    if ! flock --nonblock 9 && [[ -f $ROOT/pid ]]; then
        # It may have just ended, on another worker's signal.
        kill -TERM "$(<"$ROOT/pid")" 2>/dev/null || true
    fi
    flock 9
}

logs() {
    [[ -f $LOG ]] || die "no run has started here; run \`tpu.sh start\` first"
    tail -n 100 -f "$LOG"
}

mkdir -p "$ROOT"
exec 9>"$ROOT/lock"
"$@"
