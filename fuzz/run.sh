#!/usr/bin/env bash
# Fuzzes each target, or those named, for SECONDS_EACH seconds (default 20). It needs only stable
# Rust and a C++ compiler. `cargo fuzz run --sanitizer none TARGET` runs the same targets.
set -euo pipefail
cd "$(dirname "$0")"

host=$(rustc --print host-tuple)
coverage=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
[ -e Cargo.lock ] || cp ../Cargo.lock .
RUSTFLAGS="--cfg fuzzing -Cdebuginfo=0 ${coverage[*]}" cargo build --target "$host" --target-dir target

[ $# -gt 0 ] || mapfile -t all < <(basename -s .rs fuzz_targets/*.rs)
for target in "$@" "${all[@]}"; do
    mkdir -p "corpus/$target" "artifacts/$target"
    echo "== $target"
    "target/$host/debug/$target" "corpus/$target" -dict=words.dict -max_total_time="${SECONDS_EACH:-20}" \
        -timeout=10 -malloc_limit_mb=256 -artifact_prefix="artifacts/$target/" -verbosity=0 -print_funcs=0 -print_final_stats=1
done
