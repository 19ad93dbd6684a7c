#!/usr/bin/env bash
# Installs the package as users do, from a wheel and from git, each in a fresh environment outside the checkout.
# Its argument is the simulator's folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
simulator=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1 QKILN_CACHE=$work/kernels.db
unset QKILN_NVRTC_LIB QKILN_CUDA_LIB PYTHONPATH

# A repository of the working tree, so that changes count before they are committed.
git init -q source
git --git-dir=source/.git --work-tree="$root" add --all
git -C source -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm test
git -C source checkout -q .
# pip keeps the wheel that it builds for a named commit, so the library is compiled once.
repository=git+file://$work/source@$(git -C source rev-parse HEAD)
export PIP_CACHE_DIR=$work/pip

# check ENVIRONMENT: its tool compiles with its own NVRTC, and then finds that in the cache.
check() {
    local warm=("$1/bin/qkiln" warm --n 4096 --k 4096 --m 1 --arch sm_90a --cache "$1.db" --json)
    "${warm[@]}" >first.json
    "${warm[@]}" >second.json
    "$1/bin/qkiln" doctor >doctor.txt 2>&1 || [ $? -eq 3 ]
    grep -F "$work/$1/" doctor.txt
    "$1/bin/python" - <<'EOF'
import json, qkiln
first, second = (json.load(open(f"{name}.json")) for name in ("first", "second"))
assert first["compiled"] == first["kernels"] == second["cached"] > 0, (first, second)
print(qkiln.__file__, "warmed", first["compiled"], "kernels")
EOF
}

python3 -m venv from-wheel
from-wheel/bin/pip wheel --no-deps --wheel-dir dist "$repository"
from-wheel/bin/pip install --no-compile "$(echo dist/qkiln-*.whl)[cu13]" pytest
check from-wheel
from-wheel/bin/pytest -q -p no:cacheprovider source/tests/python/test_binding.py

python3 -m venv from-git
from-git/bin/pip install "$repository" "nvidia-cuda-nvrtc==13.*"
check from-git

# PyPI's PyTorch brings 3 GB of CUDA. These are the oldest Python and PyTorch that the package claims.
if ! command -v micromamba >/dev/null; then
    echo "qkiln.torch is not tested, as there is no micromamba: use ./dev test-torch" >&2
    exit 0
fi
micromamba create --quiet --yes --no-pyc --root-prefix "$work/mamba" --prefix "$work/oldest" --override-channels \
    --channel conda-forge python=3.10 'pytorch=2.6.0=cpu_generic*' pip pytest safetensors
oldest/bin/python -m pip install --no-compile dist/qkiln-*.whl transformers==5.17.0
QKILN_CUDA_LIB=$simulator/libcuda.so.1 QKILN_NVRTC_LIB=$simulator/libnvrtc.so \
    oldest/bin/python -m pytest -q -p no:cacheprovider source/tests/python/test_{functions,modules,experts}.py \
    'source/tests/python/test_transformers.py::test_load[llama-gptq-8]'
