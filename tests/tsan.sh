#!/usr/bin/env bash
# Runs programs that were built with ThreadSanitizer.
#
# Its older runtimes cannot start in some random layouts of memory. So that randomness is turned off
# or, in a container that forbids this, a program is started until it gets a layout that suits.
set -euo pipefail
export TSAN_OPTIONS="halt_on_error=1 ${TSAN_OPTIONS:-}"

launcher=(setarch "$(uname -m)" --addr-no-randomize)
"${launcher[@]}" true 2>/dev/null || launcher=(env)

run() {
    local output
    for _ in {1..1000}; do
        if output=$("${launcher[@]}" "$1" 2>&1); then
            echo "$1: $output"
            return
        fi
        [[ $output == *"ThreadSanitizer: unexpected memory mapping"* ]] || break
    done
    echo "$1 failed: $output" >&2
    return 1
}

for program; do run "$program"; done
