# Functions that the launchers share. There is no `set -u`, because macOS's bash 3.2 would then
# reject empty arrays.
# shellcheck shell=bash disable=SC2034  # The launchers use these variables.
set -eo pipefail

CHECKOUT=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TRAINER=(-m dn50_jax.main --distributed)

die() {
    echo "error: $1" >&2
    exit 1
}

# Sets `print_only`, `words` (the launcher's own arguments), `options` (for gcloud, xpk or sbatch)
# and `training` (whatever follows --). A launcher's opening comment is its --help.
parse_arguments() {
    print_only='' words=() options=() training=()
    (($#)) || set -- --help
    while (($#)); do
        case $1 in
            -h | --help) sed -n '2,/^$/s/^# \{0,1\}//p' "$0" && exit ;;
            --print) print_only=yes ;;
            --) training=("${@:2}") && break ;;
            -*) options+=("$1") ;;
            *) if ((${#options[@]})); then options+=("$1"); else words+=("$1"); fi ;;
        esac
        shift
    done
}

# Checks the number of the launcher's own arguments against a usage such as `create NAME TYPE`.
expect_words() {
    ((${#words[@]} == $#)) || die "expected \`$*\` before any options; see --help"
}

check_name() {
    [[ $1 =~ ^[[:lower:]][[:lower:][:digit:]-]*$ ]] ||
        die "$(quote "$1") cannot be a name; use small letters, digits and hyphens"
}

# Prints the value of option $1 among the other arguments, as `--a=b` or `--a b`. The last wins.
value_of() {
    local option=$1 previous='' value='' word
    for word in "${@:2}"; do
        [[ $previous != "$option" ]] || value=$word
        [[ $word != "$option="* ]] || value=${word#*=}
        previous=$word
    done
    printf %s "$value"
}

check_recipe() {
    [[ $(value_of --config "${training[@]}") ]] ||
        die "no recipe is named; end the command with -- --config RECIPE --data DATA --workdir DIR"
}

# A relative path would be a different folder on every host, and be deleted with it.
check_shared_workdir() {
    case $(value_of --workdir "${training[@]}") in
        gs://?* | /*) ;;
        *) die "all hosts must share the work directory; add --workdir gs://BUCKET/FOLDER" ;;
    esac
}

# Prints one line of ASCII that bash reads back as exactly these words. xpk pastes it into YAML, and
# Kubernetes then rewrites $$ and $(NAME), so neither may appear, even within $'...'.
quote() {
    local LC_ALL=C word quoted=() dollar='\044'
    for word; do
        printf -v word %q "$word"
        if [[ $word == \$* ]]; then
            word=${word:1}
            word=\$${word//\$/$dollar}
        fi
        quoted+=("$word")
    done
    printf '%s\n' "${quoted[*]}"
}

run() {
    if [[ $print_only ]]; then
        quote "$@"
    else
        command -v "$1" >/dev/null || die "$1 is not installed; install it, or add --print"
        "$@"
    fi
}
