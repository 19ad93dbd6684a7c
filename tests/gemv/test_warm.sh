#!/bin/sh
# test_warm.sh TOOL: `warm --gemv` fills a cache with no GPU, and --check tells whether it has.
set -eu
tool=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
warm() { "$tool" warm --gemv --arch sm_80 --cache "$folder/kernels.db" "$@"; }

if warm --check; then
    echo "--check passed on an empty cache"
    exit 1
fi
warm | grep '8 compiled, 0 cached, 0 failed'
warm --check
warm --n 64 --k 128 --dry-run | grep '8 cached, [1-9][0-9]* missing'
