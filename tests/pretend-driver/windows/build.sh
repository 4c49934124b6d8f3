#!/bin/sh
# Builds the pretend driver as nvcuda.dll into OUTDIR, for use through PATH. See ../driver.h.
set -eu

mkdir -p "${1:?usage: build.sh OUTDIR}"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"

x86_64-w64-mingw32-gcc -std=c11 -O1 -Wall -Wextra -Werror -Wno-attributes -D_GNU_SOURCE= -shared \
    -static -I . -include posix.h -o "$out/nvcuda.dll" posix.c ../*.c -pthread
# Its symbols are those of the decoder library too.
cp "$out/nvcuda.dll" "$out/nvcuvid.dll"
