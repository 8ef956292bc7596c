import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("src/lanewise/native")
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden"]


class BuildWithZigOnWindows(build_ext):
    """The runtime needs C11's atomics and GNU's vectors, and MSVC lacks those.

    So on Windows the build requires Zig's Clang from PyPI, and the user needs no compiler.
    """

    def build_extension(self, extension):
        if not self.plat_name.startswith("win"):
            super().build_extension(extension)
            return
        if self.plat_name != "win-amd64":
            sys.exit(f"on Windows lanewise needs a Python for x86-64, not for {self.plat_name}")
        output = Path(self.get_ext_fullpath(extension.name))
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        built = Path(self.build_temp, output.name)  # The linker leaves other files beside it.
        command = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu"]
        # Python 3.11 defines MS_WIN64 only for MSVC.
        command += ["-shared", "-s", "-DMS_WIN64=", "-DNDEBUG", *FLAGS]
        command += shlex.split(f"{os.environ.get('CFLAGS', '')} {os.environ.get('LDFLAGS', '')}")
        command += [f"-I{folder}" for folder in (*extension.include_dirs, *self.include_dirs)]
        command += [f"-L{folder}" for folder in self.library_dirs if os.path.isdir(folder)]
        python = f"-lpython{sys.version_info.major}{sys.version_info.minor}"
        subprocess.run([*command, *extension.sources, python, "-o", built], check=True)
        output.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(str(built), str(output))


setup(
    cmdclass={"build_ext": BuildWithZigOnWindows},
    ext_modules=[
        Extension(
            "lanewise._native",
            sources=sorted(path.as_posix() for path in NATIVE.rglob("*.c")),
            depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
            include_dirs=[numpy.get_include()],
            extra_compile_args=[*FLAGS, "-pthread"],
            extra_link_args=["-pthread"],
        )
    ],
)
