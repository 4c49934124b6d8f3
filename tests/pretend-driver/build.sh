#!/bin/sh
# Builds the pretend driver into OUTDIR, for use through LD_LIBRARY_PATH. See driver.h.
set -eu

mkdir -p "${1:?usage: build.sh OUTDIR}"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"

# The library stays loaded (nodelete) because its threads outlive a dlclose. It is renamed into
# place so that tests can build it while others use it.
library() {
    name=$1
    shift
    ${CC:-cc} -std=c11 -O2 -g -Wall -Wextra -Werror -shared -fPIC -fvisibility=hidden -pthread \
        -Wl,-z,defs,-z,nodelete,-soname,"$name" -o "$out/$name.$$" "$@"
    mv -f "$out/$name.$$" "$out/$name"
}

library libcuda.so.1 calls.c context.c device.c graphics.c host.c legacy.c ranges.c stream.c transfer.c \
    unsupported.c vmm.c
library libnvcuvid.so.1 nvcuvid.c
ln -sf libcuda.so.1 "$out/libcuda.so"
