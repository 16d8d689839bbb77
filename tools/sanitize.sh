#!/bin/sh
# Build a copy of the tree with GCC's sanitizers, in build/, and run Python there. Activate the environment first.
#
#   tools/sanitize.sh address                     the tests, under AddressSanitizer and UBSan
#   tools/sanitize.sh thread                      the tests of the pool, under ThreadSanitizer
#   tools/sanitize.sh address -m tools.fuzz files --memory 0      with no cap, a case may take all memory
set -eu
cd "$(dirname "$0")/.."

kind=${1:-}
case $kind in
    address) checks=address,undefined libraries="asan ubsan" tests="tests --ignore tests/opencl" ;;
    thread) checks=thread libraries=tsan tests="tests/serving/test_threads.py tests/plan/test_phases.py" ;;
    *) echo "usage: $0 address|thread [arguments for python]" >&2; exit 2 ;;
esac
shift
[ $# -gt 0 ] || set -- -m pytest -q --capture=sys $tests

GRAPHEXEC_BUILD_FLAGS="-O1 -g1 -fsanitize=$checks" tools/build_copy.sh "$kind"
cd "build/$kind"

preload=$(for name in $libraries stdc++; do gcc -print-file-name="lib$name.so"; done | xargs)
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1  # Python frees little at exit
export UBSAN_OPTIONS="${UBSAN_OPTIONS:-halt_on_error=1:print_stacktrace=1}" TSAN_OPTIONS=halt_on_error=1
# ThreadSanitizer cannot map its shadow memory where addresses are widely randomised.
PYTHONPATH=$PWD exec setarch -R env LD_PRELOAD="$preload" python "$@"
