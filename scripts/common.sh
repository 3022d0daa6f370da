# Shared by all scripts. They use the checkout's .venv if there is one, and otherwise the active Python.
set -euo pipefail
REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

a3b2() {
    local python=${PYTHON:-$REPO/.venv/bin/python}
    command -v "$python" > /dev/null || python=$(command -v python || command -v python3)
    local launch=("$python" -c 'import sys; sys.path[0] = sys.argv.pop(1); from a3b2.cli import main; main(prog_name="a3b2")')
    ${LAST_COMMAND:+exec} "${launch[@]}" "$REPO" "$@"
}

# Makes .venv and installs the given extras, unless PYTHON names an interpreter that is ready.
set_up() {
    [ -z "${PYTHON:-}" ] || return 0
    PYTHON=$REPO/.venv/bin/python
    local stamp=$REPO/.venv/installed${1:-} wanted
    wanted=$(cat "$REPO/requirements.txt" "$REPO/pyproject.toml" | cksum)
    [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ] || return 0
    [ -x "$PYTHON" ] || python3 -m venv "$REPO/.venv"
    "$PYTHON" -m pip install --quiet --editable "$REPO${1:-}"
    echo "$wanted" > "$stamp"
}

# What scripts/<method>/<name>.sh does follows from its folder and its name.
method_script() {
    local name method usage="DATASET SEED" needed=2
    name=$(basename "$0" .sh)
    method=$(basename "$(cd "$(dirname "$0")" && pwd)")
    [ "$name" != few_shot ] || { usage="DATASET SHOTS SEED" needed=3; }
    if [ $# -lt $needed ]; then
        echo "usage: $0 $usage [OPTION]... [KEY VALUE]..." >&2
        exit 2
    fi
    local options
    case $name in
        base2new_train) options=(--protocol base2new --stage train --datasets "$1") ;;
        base2new_test) options=(--protocol base2new --stage test --datasets "$1") ;;
        few_shot) options=(--protocol fewshot --datasets "$1" --shots "$2") ;;
        xd_train) options=(--protocol xdataset --stage train --source "$1") ;;
        xd_test) options=(--protocol xdataset --stage test --datasets "$1") ;;
    esac
    # exec, so that a signal sent to the script reaches the run
    LAST_COMMAND=1 a3b2 run --methods "$method" "${options[@]}" --seeds "${!needed}" "${@:needed+1}"
}
