#!/usr/bin/env bash
# c_project.sh BUILD: installs that build, moves it, and uses it from outside the checkout.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/project" "$work"
cmake --install "$1" --prefix "$work/first" >/dev/null
cd "$work"
mv first prefix
prefix/bin/qkiln --version

cmake -GNinja -S project -B build -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build build >/dev/null
build/user

PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name qkiln.pc)")
export PKG_CONFIG_PATH
read -ra flags < <(pkg-config --cflags --libs qkiln_model)
cc project/user.c -o user "${flags[@]}"
LD_LIBRARY_PATH=$(pkg-config --variable=libdir qkiln) ./user

strict=(-Wall -Wextra -Wconversion -pedantic-errors -Werror -fsyntax-only -I prefix/include)
for header in prefix/include/*.h; do
    echo "#include <${header##*/}>" >alone
    cc -std=c99 "${strict[@]}" -x c alone
    c++ -std=c++11 "${strict[@]}" -x c++ alone
    echo "${header##*/} is clean as C99 and C++11"
done
