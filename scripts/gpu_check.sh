#!/usr/bin/env bash
# Checks every method on this machine's GPU against the CPU, and prints its speed. It needs no network and no data.
source "$(dirname "$0")/common.sh"
python=${PYTHON:-$REPO/.venv/bin/python}
command -v "$python" > /dev/null || python=$(command -v python || command -v python3)
cd "$REPO"
HF_HUB_OFFLINE=1 exec "$python" -m benchmarks.gpu_check "$@"
