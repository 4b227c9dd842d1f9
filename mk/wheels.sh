#!/usr/bin/env bash
# wheels.sh PYTHON FOLDER VERSION...: puts a manylinux_2_28 wheel for each CPython version in dist/.
# PYTHON has uv and auditwheel. FOLDER keeps the compiler and the objects.
set -euo pipefail

tools=$1 folder=$2 arch=$(uname -m)
shift 2
mkdir -p "$folder" && folder=$(cd "$folder" && pwd)

# conda-forge's compiler links against glibc 2.28, whatever this machine has.
if [ ! -e "$folder/toolchain" ]; then
  platform=linux-${arch/x86_/}
  micromamba create --quiet --yes --prefix "$folder/toolchain" --channel conda-forge \
    "gxx_$platform=13" "sysroot_$platform=2.28"
fi
export CC=$folder/toolchain/bin/$arch-conda-linux-gnu-gcc CXX=$folder/toolchain/bin/$arch-conda-linux-gnu-g++

for version in "$@"; do
  python=$(mk/find-python.sh "$version" "$PWD/build/python$version/conda")
  rm -rf "$folder/plain"
  "$tools" -m uv build --wheel --python "$python" --out-dir "$folder/plain" \
    -Cbuild-dir="$folder/$version" -Ccmake.define.STEPBOX_STATIC_RUNTIME=ON \
    ${LAUNCHER:+-Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=$LAUNCHER} .
  "$tools" -m auditwheel repair --only-plat --plat "manylinux_2_28_$arch" --wheel-dir dist \
    "$folder"/plain/*.whl
done
