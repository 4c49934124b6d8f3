#!/bin/sh
# Builds, into OUTDIR, the pretend driver with our kernel compiled for the CPU.
set -eu

mkdir -p "${1:?usage: build.sh OUTDIR}"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"
driver=../../../../tests/pretend-driver

${CXX:-c++} -std=c++14 -O1 -Wall -Wno-unknown-pragmas -fPIC -fno-exceptions -c -o "$out/kernel.o" kernel.cpp
# Of two definitions, the linker takes the first, which is that of launch.c.
${CC:-cc} -std=c11 -O1 -shared -fPIC -fvisibility=hidden -pthread -I "$driver" -o "$out/libcuda.so.1" \
    -Wl,-z,defs,-z,nodelete,-z,muldefs,-soname,libcuda.so.1 launch.c "$out/kernel.o" "$driver"/*.c -lm
ln -sf libcuda.so.1 "$out/libcuda.so"
