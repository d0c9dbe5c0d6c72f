#!/usr/bin/env bash
# Runs a short suite on 64-bit Windows Python, under Wine. Any arguments go to pytest in its place.
set -euo pipefail
cd "$(dirname "$0")/.."
HOME_DIR=$PWD/build/windows WHEELS=("typer<0.29")  # Later ones need a DLL that Wine 8 lacks.
source tools/emulation.sh

need wine "install 64-bit Wine (Debian and Ubuntu: apt install wine wine64)."
set_up win-64 x86_64-pc-windows-msvc 3.11  # Wine 8 lacks calls that later Pythons make.

# NumPy needs Microsoft's C runtime, which comes with this Python, rather than Wine's.
export WINEPREFIX=$HOME_DIR/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
export PYTHONPATH=Z:$HOME_DIR/packages NUMBA_CACHE_DIR=Z:$HOME_DIR/cache
[ -d "$WINEPREFIX" ] || wine winecfg -v win10
[ $# -gt 0 ] || set -- "${SUITE[@]}"
# Python cannot open its standard streams under Wine if they are files.
wine "$HOME_DIR/python/python.exe" -m pytest -p no:cacheprovider "$@" </dev/null 2>&1 | cat
