#!/usr/bin/env bash
# Runs the kernels' tests under AddressSanitizer and UndefinedBehaviorSanitizer, with GCC on Linux.
# Every instruction set is compiled to plain instructions, so any CPU checks the logic of all four.
# Arguments go to pytest; by default it runs tests/test_kernels.py.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r bioseqlm tests pyproject.toml "$copy"

compile() {
    g++ -std=c++17 -O2 -g -fPIC -fopenmp-simd -fsanitize=address,undefined \
        -fno-sanitize-recover=all -Wall -Wextra -Wno-psabi "$@"
}
kernels() { compile -c native/kernels.cpp -o "$copy/$1.o" -DINSTRUCTION_SET="$1" -DVECTOR_BITS="$2" "${@:3}"; }
kernels portable 128
kernels avx2 256
kernels avx512 512
kernels avx512_bf16 512 -D__AVX512BF16__ -Iscripts/emulation
compile -shared native/module.cpp "$copy"/*.o -o "$copy/bioseqlm/nn/_native.abi3.so" \
    -I"$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
    -DWITH_X86_KERNELS '-D__builtin_cpu_supports(feature)=true' '-D__builtin_cpu_init()='

cd "$copy"
# Python never frees everything, so leaks are not looked for.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
    "$python" -m pytest --capture=sys "${@:-tests/test_kernels.py}"
