#!/bin/bash
# Fuzzes one target in an optimised build that tells libFuzzer what the workspace's own crates cover.
set -euo pipefail

# Cargo calls this script again, in place of rustc, for each crate of the workspace.
if [[ ${1:-} == *rustc ]]; then
    # A build script is not linked with libFuzzer, and nor is the crate that only build scripts use.
    [[ ${CARGO_CRATE_NAME:-} != build_script_* && ${CARGO_CRATE_NAME:-} != cairn_protogen ]] || exec "$@"
    exec "$@" -C opt-level=1 -C debug-assertions -C overflow-checks -C passes=sancov-module \
        -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table,trace-compares}
fi

if (($# < 2)); then
    echo "Usage: $0 TARGET DIRECTORY [libFuzzer's flags, such as -max_total_time=600]" >&2
    exit 2
fi
RUSTC_WORKSPACE_WRAPPER=$(realpath "$0") exec cargo test --release --workspace --test fuzz -- \
    --fuzz "$1" "$(realpath -m "$2")" "${@:3}"
