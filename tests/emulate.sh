#!/usr/bin/env bash
# Runs the kernel tests under qemu-user for NEON and for AVX2, whichever this machine lacks.
# AVX-512, which qemu lacks, runs everywhere as generic vectors in the ordinary tests.
# Without the tools this says so and passes, except in CI.
set -euo pipefail
cd "$(dirname "$0")/.."

emulate() {
    local arch=$1 isa=$2 compiler=$1-linux-gnu-gcc folder=build/emulate-$1
    if ! command -v "$compiler" >/dev/null || ! command -v "qemu-$arch" >/dev/null; then
        echo "The $isa kernels were not tested: that needs $compiler and qemu-$arch." >&2
        [ -z "${CI:-}" ]
        return
    fi
    cmake -S tests/emulate -B "$folder" -DCMAKE_SYSTEM_NAME=Linux \
        -DCMAKE_SYSTEM_PROCESSOR="$arch" -DCMAKE_C_COMPILER="$compiler" >/dev/null
    cmake --build "$folder" --parallel "$(nproc)" >/dev/null
    for test in functions kernels; do
        ABELE_TEST_ISA=$isa "qemu-$arch" -cpu max "$folder/$test"
    done
}

[ "$(uname -m)" = aarch64 ] || emulate aarch64 neon
grep -qw avx2 /proc/cpuinfo || emulate x86_64 avx2
