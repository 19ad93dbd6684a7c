#!/bin/sh
# check_abi.sh LIBRARY SONAME LIST: the library has that soname, and exports exactly the names in the list.
set -eu
soname=$(objdump -p "$1" | awk '$1 == "SONAME" { print $2 }')
if [ "$soname" != "$2" ]; then
    echo "the soname of $1 is '$soname', and must be $2"
    exit 1
fi
nm -D --defined-only "$1" | awk '{ print $3 }' | LC_ALL=C sort | diff -u "$3" -
