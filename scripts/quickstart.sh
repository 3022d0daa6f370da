#!/usr/bin/env bash
# Installs everything, trains A3B2 on scikit-learn's digits and prints its table beside zero-shot CLIP.
source "$(dirname "$0")/common.sh"
set_up
a3b2 run --protocol base2new --methods zsclip,a3b2 --datasets digits --seeds 1 "$@"
