"""Builds the CPU kernels. Where that fails the package still installs, and runs on torch alone."""

import platform
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# -fopenmp-simd only reads the `omp simd` pragmas; it links no OpenMP runtime.
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fopenmp-simd", "-fvisibility=hidden"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
IS_X86 = platform.machine() == "x86_64"

INSTRUCTION_SETS = {"portable": ["-DVECTOR_BITS=128"]}
if IS_X86:
    INSTRUCTION_SETS |= {
        "avx2": ["-DVECTOR_BITS=256", *AVX2],
        "avx512": ["-DVECTOR_BITS=512", *AVX512],
        "avx512_bf16": ["-DVECTOR_BITS=512", *AVX512, "-mavx512bf16"],
    }


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        extension.extra_objects = [
            self.compiler.compile(
                ["native/kernels.cpp"],
                output_dir=str(Path(self.build_temp, name)),
                extra_postargs=[*FLAGS, f"-DINSTRUCTION_SET={name}", *flags],
            )[0]
            for name, flags in INSTRUCTION_SETS.items()
        ]
        super().build_extension(extension)


setup(
    ext_modules=[
        Extension(
            "bioseqlm.nn._native",
            ["native/module.cpp"],
            depends=sorted(path.as_posix() for path in Path("native").iterdir()),
            define_macros=[
                ("Py_LIMITED_API", "0x030B0000"),
                *([("WITH_X86_KERNELS", "1")] if IS_X86 else []),
            ],
            extra_compile_args=FLAGS,
            py_limited_api=True,
            optional=True,
        )
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
