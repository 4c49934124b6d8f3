# Source this in the root of the repository to build for Windows, and to run the result under Wine.
# shellcheck shell=bash

# shellcheck disable=SC2034
target=x86_64-pc-windows-gnu
windows=$PWD/target/windows
gstreamer=$windows/gstreamer

scripts/windows/gstreamer "$gstreamer"
export PKG_CONFIG_ALLOW_CROSS=1 PKG_CONFIG_LIBDIR_x86_64_pc_windows_gnu=$gstreamer/pkgconfig
sysroot=$(scripts/windows/std)
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS="--sysroot $sysroot"
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine

export WINEPREFIX=$windows/wine WINEDEBUG=-all
# NumPy needs a newer C library than Wine 8's, and Python brings one.
export WINEDLLOVERRIDES='mscoree,mshtml=;winemenubuilder.exe=d;winedbg.exe=d;ucrtbase=n,b'
export WINEPATH=Z:$gstreamer/bin

start_wine() {
  if [[ ! -e $WINEPREFIX/ready ]]; then
    wine wineboot --init 2>/dev/null
    wine winecfg -v win10
    x86_64-w64-mingw32-gcc -shared -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" \
      tests/windows/bcryptprimitives.c -ladvapi32
    touch "$WINEPREFIX/ready"
    wineserver --wait
  fi
  # Otherwise Wine would start its services again for each program, and they would hold its pipes.
  wineserver --persistent=60 || true
  wine wineboot </dev/null &>/dev/null
}
