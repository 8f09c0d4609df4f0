#!/bin/bash
# Builds cairn-fuzz with edge counters in the workspace's own crates, and runs it with these arguments.
set -euo pipefail

# Cargo calls this script again, in place of rustc, for each crate of the workspace.
if [[ ${1:-} == *rustc ]]; then
    exec "$@" -C debug-assertions -C overflow-checks -C passes=sancov-module \
        -C llvm-args=-sanitizer-coverage-level=3 -C llvm-args=-sanitizer-coverage-inline-8bit-counters
fi

RUSTC_WORKSPACE_WRAPPER=$(realpath "$0") exec cargo run --release --workspace --example cairn-fuzz -- "$@"
