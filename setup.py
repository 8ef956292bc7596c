from pathlib import Path

import numpy
from setuptools import Extension, setup

NATIVE = Path("src/lanewise/native")

setup(
    ext_modules=[
        Extension(
            "lanewise._native",
            sources=sorted(map(str, NATIVE.rglob("*.c"))),
            depends=sorted(map(str, NATIVE.rglob("*.h"))),
            include_dirs=[numpy.get_include()],
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden", "-pthread"],
            extra_link_args=["-pthread"],
        )
    ]
)
