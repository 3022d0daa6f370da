#!/usr/bin/env bash
source "$(dirname "$0")/../common.sh" && method_script "$@"
