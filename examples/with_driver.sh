#!/bin/sh
# Runs a program that links the CUDA driver. Where there is none it cannot even start, so this exits with 77 for it.
if ldd "$1" | grep -q 'libcuda.so.1 => not found'; then
    echo "skipped: there is no CUDA driver (libcuda.so.1)"
    exit 77
fi
exec "$@"
