#!/usr/bin/env bash
# Installs everything and runs the tests. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
set_up "[dev]"
for folder in DATA SPLITS A3B2_REFERENCE_DIR; do  # so that relative paths survive the change of directory
    [ -z "${!folder:-}" ] || export "$folder=$(cd "${!folder}" && pwd)"
done
cd "$REPO"
exec "$PYTHON" -m pytest "$@"
