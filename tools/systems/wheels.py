"""Cross-builds wheels on Linux, with Zig's Clang, for the version of Python that runs this.

python tools/systems/wheels.py [linux] [arm] [windows] [macos]
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from targets import PROJECT, ROOT, TARGETS, provide, run

DIST = ROOT / "dist"
BUILD = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"


def settings(target):
    """The environment variables by which setuptools is told to cross-build."""
    compiler = shlex.join([sys.executable, "-m", "ziglang", "cc", "-target", target.zig_triple])
    headers = target.headers, target.site_packages / "numpy" / "_core" / "include"
    # Python's own symbols come from its import library on Windows, and else from the process.
    linking = {
        "windows": [f"-L{target.prefix / 'libs'}"],
        "macos": ["-Wl,-undefined,dynamic_lookup"],
    }
    platforms = {"windows": "win-amd64", "macos": "macosx-11.0-arm64"}  # As sysconfig spells them.
    return {
        "CC": compiler,
        "LDSHARED": f"{compiler} -shared -s",
        "CFLAGS": shlex.join(["-DNDEBUG", *(f"-I{folder}" for folder in headers)]),
        "LDFLAGS": shlex.join(linking.get(target.name, [])),
        "_PYTHON_HOST_PLATFORM": platforms.get(target.name, target.wheel_platform),
        "SETUPTOOLS_EXT_SUFFIX": target.extension_suffix,
    }


def build_wheel(target):
    """Builds in a copy, so that nothing of an earlier build gets in. Gives the wheel's path."""
    provide(target, PROJECT["dependencies"])
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "source"), Path(scratch, "output")
        leftovers = shutil.ignore_patterns("__pycache__", "*.so", "*.pyd", "*.egg-info")
        shutil.copytree(ROOT / "src", source / "src", ignore=leftovers)
        for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        with open(target.folder / "build.log", "w") as log:
            environment = os.environ | settings(target)
            run(sys.executable, "-c", BUILD, output, cwd=source, env=environment, stdout=log)
        (wheel,) = output.glob("*.whl")
        DIST.mkdir(exist_ok=True)
        return Path(shutil.copy(wheel, DIST))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("systems", nargs="*", help=f"of {', '.join(TARGETS)}; by default, all")
    names = parser.parse_args().systems or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"there is no system named {', '.join(sorted(unknown))}")
    for name in names:
        print(build_wheel(TARGETS[name]).relative_to(ROOT))
