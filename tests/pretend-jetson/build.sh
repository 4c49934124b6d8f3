#!/bin/sh
# Builds the pretend Jetson library into OUTDIR/7 and OUTDIR/8, with the structures from before
# DeepStream 8.0 and from then on. See surface.c.
set -eu

for release in 7 8; do
    out=${1:?usage: build.sh OUTDIR}/$release
    mkdir -p "$out"
    ${CC:-cc} -std=c11 -O1 -g -Wall -Wextra -Werror -shared -fPIC -pthread -DRELEASE=$release \
        -o "$out/partial.$$" "$(dirname "$0")"/*.c -ldl
    mv -f "$out/partial.$$" "$out/libnvbufsurface.so.1.0.0"
done
