# Part of ./dev: every linter runs, and any finding fails.
# shellcheck shell=bash disable=SC2154 # ./dev sets root, build, deps and jobs

python_linters=(ruff==0.15.22 mypy==1.19.1)
# Other versions format a few things differently, so this one is used wherever the system offers it.
llvm_version=14

# Prints the name of a clang tool, after installing it if need be.
llvm_tool() {
    local pinned=$1-$llvm_version
    has_program "$pinned" || (install_packages "$pinned") || install_missing has_program "$1=$1"
    if has_program "$pinned"; then echo "$pinned"; else echo "$1"; fi
}

# lint_each PATTERN COMMAND...: runs the command on those of $files that match.
lint_each() {
    local matches
    mapfile -t matches < <(printf '%s\n' "${files[@]}" | grep -E "$1")
    shift
    [ ${#matches[@]} -gt 0 ] || return 0
    say "${1##*/} on ${#matches[@]} files"
    "$@" "${matches[@]}" || failed+=("${1##*/}")
}

# The package's tests have no annotations.
mypy() {
    local typed
    mapfile -t typed < <(printf '%s\n' "$@" | grep -v 'tests/python/')
    [ ${#typed[@]} -eq 0 ] || "$deps/venv/bin/mypy" --config-file "$root/mypy.ini" "${typed[@]}"
}

# By default the analyser explores four times as many states in a function, which takes minutes more.
clang_tidy() {
    printf '%s\0' "$@" | xargs -0 -n 1 -P "$jobs" "$tidy" --quiet -p "$build" \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics \
        --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=50000}
}

# Findings name a copy of the kernel file, with the same line numbers. A kernel is one translation unit made of
# headers, so these may define functions.
clang_tidy_kernels() {
    build_targets qkiln_tool || return
    python3 "$root/scripts/kernel_units.py" "$build/qkiln" "$build/lint" |
        xargs -d '\n' -I {} -P "$jobs" "$tidy" --quiet --config-file="$root/.clang-tidy" \
            --checks=-misc-definitions-in-headers --header-filter=/kernel_src/ {} \
            -- -std=c++17 -I "$build/lint/kernel_src" -fno-caret-diagnostics
}

command_lint() {
    local files=("$@") failed=() format tidy python=$deps/venv/bin
    configure "$build"
    install_missing has_program git=git shellcheck=shellcheck
    format=$(llvm_tool clang-format)
    tidy=$(llvm_tool clang-tidy)
    pip_install linters "${python_linters[@]}"
    if [ $# -eq 0 ]; then
        cd "$root" || exit
        mapfile -t files < <(git ls-files --cached --others --exclude-standard | xargs -d '\n' ls -d 2>/dev/null)
        [ ${#files[@]} -gt 0 ] || fail "lint needs a git checkout, or the names of files"
    fi

    lint_each '\.(c|h|cpp|hpp|cuh)$' "$format" --dry-run --Werror
    lint_each '(\.sh|(^|/)dev|\.ci/run)$' shellcheck --external-sources --source-path="$root"
    lint_each '\.py$' "$python/ruff" check --quiet
    lint_each '\.py$' "$python/ruff" format --quiet --diff
    lint_each '\.py$' mypy
    lint_each '\.(c|cpp)$' clang_tidy
    lint_each '(^|/)kernel_src/' clang_tidy_kernels
    [ ${#failed[@]} -eq 0 ] || fail "findings from ${failed[*]}"
    say "no findings"
}
