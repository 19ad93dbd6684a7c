# Part of ./dev: the wheel, and the tests of what gets installed.
# shellcheck shell=bash disable=SC2154 # ./dev sets root, build, deps and jobs

torch_packages=(torch==2.11.0 transformers==5.17.0 pytest)

# environment FOLDER PACKAGES...: makes one that has them, unless it is there.
environment() {
    local folder=$deps/$1
    shift
    [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
    install_venv_module
    python3 -m venv "$folder"
    say "pip install $*"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@" || fail "pip could not install them"
    printf '%s\n' "$*" >"$folder/installed"
}

command_wheel() {
    install_build_packages
    pip_install builder build
    rm -f "$root"/dist/qkiln-*.whl
    CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$deps/venv/bin/python" -m build --wheel --outdir "$root/dist" "$root"
}

command_test-install() {
    install_venv_module
    install_missing has_program git=git
    build_targets qkiln qkiln_model qkiln_tool qkiln_sim
    say "using the installed library from C"
    "$root/tests/install/c_project.sh" "$build"
    say "installing the Python package"
    CMAKE_BUILD_PARALLEL_LEVEL=$jobs "$root/tests/install/python_package.sh" "$build/sim"
}

command_real-model() {
    [ $# -eq 1 ] || fail "real-model needs the folder to write"
    environment quantiser "${torch_packages[0]}" llmcompressor==0.15.0
    "$deps/quantiser/bin/python" "$root/tests/python/real_model.py" "$1"
}

command_test-torch() {
    local python=$deps/torch/bin/python
    local pytest=("$python" -m pytest --rootdir "$root" "${@:-$root/tests/python}")
    environment torch "${torch_packages[@]}"
    command_wheel >/dev/null
    "$python" -m pip install --quiet --disable-pip-version-check --force-reinstall --no-deps "$root"/dist/qkiln-*.whl
    if "$deps/torch/bin/qkiln" doctor >/dev/null 2>&1; then
        "${pytest[@]}"
        return
    fi
    say "there is no GPU, so the tests run on the simulator"
    build_targets qkiln_sim
    # PyTorch brings a real NVRTC, so the simulator stays off the loader's path.
    QKILN_CUDA_LIB=$build/sim/libcuda.so.1 QKILN_NVRTC_LIB=$build/sim/libnvrtc.so \
        QKILN_CACHE=${QKILN_CACHE-$build/sim/kernels.db} "${pytest[@]}"
}
