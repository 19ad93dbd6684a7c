#!/usr/bin/env bash
# run                runs every GPU test, each for at most QKILN_TEST_SECONDS (default 300)
# run -R PATTERN     runs those whose names match
# run --list         lists them
# run COMMAND...     runs one command, such as "qkiln bench --suite llama3-8b", with the bundle's programs on the path
set -uo pipefail

bundle=$(cd "$(dirname "$0")" && pwd)
export PATH=$bundle:$bundle/tests:$bundle/examples:$PATH
export LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/local/cuda/lib64
export QKILN_CACHE=${QKILN_CACHE-$bundle/kernels.db}
export QKILN_VECTORS=$bundle/vectors QKILN_CONFIGS=$bundle/configs

pattern=.
list=false
case ${1:-} in
"") ;;
-R) pattern=${2:?-R needs a pattern} ;;
--list) list=true ;;
*) exec "$@" ;;
esac

passed=0
unpassed=()

# gpu_test NAME COMMAND...
gpu_test() {
    local name=$1 start=$SECONDS result
    shift
    [[ $name =~ $pattern ]] || return 0
    if $list; then
        echo "$name: $*"
        return
    fi
    local log=$bundle/logs/$name.log
    mkdir -p "$bundle/logs"
    timeout --kill-after=5 "${QKILN_TEST_SECONDS:-300}" "$@" >"$log" 2>&1
    case $? in
    0) result=passed ;;
    77) result=skipped ;;
    124) result="timed out" ;;
    *) result="FAILED with $?" ;;
    esac
    printf '%-44s %s in %d s\n' "$name" "$result" $((SECONDS - start))
    if [ "$result" = passed ]; then
        passed=$((passed + 1))
    else
        unpassed+=("$name")
        tail -n 30 "$log" | sed 's/^/    /'
    fi
}

# shellcheck source=/dev/null
source "$bundle/gpu_tests.sh"
$list && exit
echo "$passed passed, ${#unpassed[@]} did not${unpassed[*]:+: ${unpassed[*]}}. The logs are in $bundle/logs."
# On a GPU machine a skipped test is a failure too, and so is a pattern that matches nothing.
[ ${#unpassed[@]} -eq 0 ] && [ "$passed" -gt 0 ]
