#!/usr/bin/env bash
# run.sh BUILD SECONDS [NAME...]: writes the seeds of each fuzz target and runs it for that long.
# The `python` on PATH needs NumPy and ONNX.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
seconds=$2
shift 2
[ $# -gt 0 ] || mapfile -t names < <(basename -s .c "$here"/*.c)

export UBSAN_OPTIONS=print_stacktrace=1
# The targets write a file for each input.
[ ! -w /dev/shm ] || export TMPDIR=${TMPDIR:-/dev/shm}
failed=0
for name in "${names[@]}" "$@"; do
    program=$build/tests/fuzz/fuzz_$name
    seeds=$build/seeds/$name corpus=$build/corpus/$name log=$build/$name.log
    rm -rf "$seeds"
    mkdir -p "$seeds" "$corpus" "$build/findings"
    ABELE_FUZZ_SEEDS=$seeds "$program"
    for script in "$here/seeds/$name.py" "$here/seeds/${name}_seeds.py"; do
        [ ! -f "$script" ] || python "$script" "$seeds"
    done

    # Later flags override earlier ones.
    flags=(-max_len=16384 -timeout=10 -rss_limit_mb=2048 -malloc_limit_mb=256)
    [ ! -f "$here/$name.options" ] || read -r -a flags <<<"${flags[*]} $(xargs <"$here/$name.options")"
    if "$program" "${flags[@]}" -max_total_time="$seconds" \
        -artifact_prefix="$build/findings/$name-" "$corpus" "$seeds" >"$log" 2>&1; then
        echo "$name: $(grep -a DONE "$log")"
    else
        grep -av '^#[0-9]' "$log" | tail -n 80
        echo "$name: FAILED, see $log"
        failed=1
    fi
done
exit $failed
