#!/usr/bin/env bash
# Installs everything and runs the tests, one process to a core. Arguments go to pytest, and a -n among them wins.
source "$(dirname "$0")/common.sh"
set_up "[dev]"
for folder in DATA SPLITS A3B2_REFERENCE_DIR; do  # so that relative paths survive the change of directory
    [ -z "${!folder:-}" ] || export "$folder=$(cd "${!folder}" && pwd)"
done
parallel="-n auto --dist worksteal"
needs_terminal='^(-[lqvx]*s[lqsvx]*|--capture=no|--pdb|--trace)$'
for argument in "$@"; do  # the tests' own processes have no terminal
    [[ ! $argument =~ $needs_terminal ]] || parallel=
done
cd "$REPO"
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
exec "$PYTHON" -m pytest $parallel "$@"
