# Part of ./dev: installs what a fresh Debian or Ubuntu machine lacks.
# shellcheck shell=bash disable=SC2154 # ./dev sets root and deps

cuda_wheels=(nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96)

say() { printf 'dev: %s\n' "$*" >&2; }

fail() {
    say "$@"
    exit 1
}

apt_get() {
    local sudo=()
    if [ "$(id -u)" -ne 0 ]; then
        command -v sudo >/dev/null || fail "this needs root or sudo: apt-get $*"
        sudo=(sudo)
    fi
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

install_packages() {
    [ $# -gt 0 ] || return 0
    command -v apt-get >/dev/null || fail "install what Debian calls these packages, then try again: $*"
    say "installing $*"
    # One unreachable source fails an update, though the others may have all that we need.
    apt_get update || say "apt-get update failed; trying the package lists that are here"
    apt_get install -y --no-install-recommends "$@" || fail "could not install $*"
}

has_program() { command -v "$1" >/dev/null; }
has_library() { pkg-config --exists "$1"; }

# install_missing TEST NAME=PACKAGE...: installs the package of each name that fails the test.
install_missing() {
    local test=$1 pair packages=()
    shift
    for pair in "$@"; do
        "$test" "${pair%=*}" || packages+=("${pair#*=}")
    done
    install_packages "${packages[@]}"
}

install_build_packages() {
    install_missing has_program cc=gcc c++=g++ cmake=cmake ninja=ninja-build pkg-config=pkg-config python3=python3 \
        xz=xz-utils
    install_missing has_library sqlite3=libsqlite3-dev libxxhash=libxxhash-dev jansson=libjansson-dev \
        cmocka=libcmocka-dev
}

has_fuzzer() {
    echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' | clang -x c -fsanitize=fuzzer,address -o /dev/null - 2>/dev/null
}

# Some releases leave libFuzzer out of clang's own package.
install_fuzzer() {
    install_missing has_program clang=clang
    has_fuzzer || install_packages "libclang-rt-$(clang -dumpversion | cut -d . -f 1)-dev"
}

install_venv_module() {
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
}

# pip_install STAMP PIP_ARGS...: does nothing if the same arguments were installed before.
pip_install() {
    local stamp=$deps/$1.installed
    shift
    [ "$(cat "$stamp" 2>/dev/null)" != "$*" ] || return 0
    if [ ! -x "$deps/venv/bin/pip" ]; then
        install_venv_module
        python3 -m venv "$deps/venv" >&2 || fail "could not make a Python environment in $deps/venv"
    fi
    say "pip install $*"
    "$deps/venv/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary=:all: "$@" >&2 ||
        fail "pip could not install them"
    printf '%s\n' "$*" >"$stamp"
}

# Puts nvdisasm on the path. Not every toolkit has it.
install_disassembler() {
    ! has_program nvdisasm || return 0
    pip_install disassembler --upgrade --no-deps --target "$deps/disassembler" nvidia-cuda-nvdisasm==13.5.76
    PATH=$PATH:$deps/disassembler/nvidia/cu13/bin
}

is_toolkit() {
    [ -f "$1/include/nvrtc.h" ] && grep -qsE '^#define CUDA_VERSION +1[23][0-9]{3}' "$1/include/cuda.h"
}

# Prints the folder that has CUDA's headers and NVRTC.
cuda_root() {
    local folder
    case ${QKILN_CUDA_ROOT:-} in
    wheels) ;;
    "")
        for folder in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /usr; do
            if is_toolkit "$folder"; then
                realpath "$folder"
                return
            fi
        done
        ;;
    *)
        is_toolkit "$QKILN_CUDA_ROOT" ||
            fail "QKILN_CUDA_ROOT is $QKILN_CUDA_ROOT, which lacks include/cuda.h and include/nvrtc.h of CUDA 12 or 13"
        realpath "$QKILN_CUDA_ROOT"
        return
        ;;
    esac
    pip_install cuda --upgrade --no-deps --target "$deps/cuda" "${cuda_wheels[@]}"
    printf '%s\n' "$deps/cuda/nvidia/cu13"
}
