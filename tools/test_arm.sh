#!/usr/bin/env bash
# Runs a short suite on 64-bit ARM Linux, under qemu. Any arguments go to pytest in its place.
set -euo pipefail
cd "$(dirname "$0")/.."
HOME_DIR=$PWD/build/arm WHEELS=()
source tools/emulation.sh

need qemu-aarch64 "install qemu's user-mode emulators (Debian and Ubuntu: apt install qemu-user)."
set_up linux-aarch64 aarch64-manylinux_2_28 3.12 sysroot_linux-aarch64=2.28 libstdcxx

export QEMU_LD_PREFIX=$HOME_DIR/python/aarch64-conda-linux-gnu/sysroot
export LD_LIBRARY_PATH=$HOME_DIR/python/lib PYTHONPATH=$HOME_DIR/packages
# A Graviton 2, as LLVM describes one. It would read the host's /proc/cpuinfo.
export NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+fp-armv8,+crc,+lse
export NUMBA_CACHE_DIR=$HOME_DIR/cache
unset OPENBLAS_CORETYPE
[ $# -gt 0 ] || set -- "${SUITE[@]}"
qemu-aarch64 -cpu neoverse-n1 "$HOME_DIR/python/bin/python" -m pytest -p no:cacheprovider "$@"
