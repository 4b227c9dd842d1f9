#!/usr/bin/env bash
# find-python.sh VERSION PREFIX: prints the path of that CPython. It looks on PATH and in pyenv, and
# then installs conda-forge's into PREFIX.
set -euo pipefail

version=$1 prefix=$2
for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python \
  "$prefix/bin/python"; do
  "$python" -c 'import sys; print(sys.executable)' 2>/dev/null && exit
done
if ! command -v micromamba >/dev/null; then
  echo "There is no Python $version here. Install it, or micromamba to fetch it." >&2
  exit 1
fi
micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "python=$version" >&2
echo "$prefix/bin/python"
