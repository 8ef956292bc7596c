"""The systems that lanewise has wheels for, and a Python for each of them under build/systems.

That Python comes from conda-forge. It gives a cross-build its headers, and the emulators run it.
"""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
VERSION = "{}.{}".format(*sys.version_info)
DIGITS = VERSION.replace(".", "")


class Target(NamedTuple):
    name: str
    conda_platform: str
    zig_triple: str
    wheel_platform: str
    extension_suffix: str
    newest_platforms: tuple[str, ...] = ()  # Other tags that dependencies' wheels may have.

    @property
    def is_windows(self):
        return self.conda_platform == "win-64"

    @property
    def folder(self):
        return ROOT / "build" / "systems" / f"{self.name}-{VERSION}"

    @property
    def prefix(self):
        return self.folder / "python"

    @property
    def headers(self):
        return self.prefix / ("include" if self.is_windows else f"include/python{VERSION}")

    @property
    def site_packages(self):
        library = "Lib" if self.is_windows else f"lib/python{VERSION}"
        return self.prefix / library / "site-packages"

    @property
    def pip_options(self):
        """With these, this machine's pip chooses wheels for the target."""
        tags = (self.wheel_platform, *self.newest_platforms)
        return ["--only-binary", ":all:", *(f"--platform={tag}" for tag in tags)]


def _linux(name, conda_platform, machine):
    return Target(
        name,
        conda_platform,
        f"{machine}-linux-gnu.2.28",
        f"manylinux_2_28_{machine}",
        f".cpython-{DIGITS}-{machine}-linux-gnu.so",
        (f"manylinux2014_{machine}",),
    )


TARGETS = {
    target.name: target
    for target in (
        _linux("linux", "linux-64", "x86_64"),
        _linux("arm", "linux-aarch64", "aarch64"),
        Target(
            "windows", "win-64", "x86_64-windows-gnu", "win_amd64", f".cp{DIGITS}-win_amd64.pyd"
        ),
        Target(
            "macos",
            "osx-arm64",
            "aarch64-macos.11.0",
            "macosx_11_0_arm64",
            f".cpython-{DIGITS}-darwin.so",
            ("macosx_14_0_arm64",),
        ),
    )
}


def run(*command, **options):
    """Ends this program with the command's status if that fails."""
    if status := subprocess.run(list(map(str, command)), **options).returncode:
        sys.exit(status)


def provide(target, requirements, alone=()):
    """Sets up the target's Python with these packages, unless an earlier run has.

    Those in `alone` come without their dependencies.
    """
    listing, wanted = target.folder / "requirements.txt", {*requirements, *alone}
    if listing.exists() and wanted <= set(listing.read_text().splitlines()):
        return
    _install_python(target)  # Anew, since pip cannot see what a --target already holds.
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--no-warn-conflicts"]
    install += ["--target", target.site_packages, *target.pip_options]
    run(*install, *requirements)
    if alone:
        run(*install, "--no-deps", *alone)
    listing.write_text("\n".join(sorted(wanted)))


def _install_python(target):
    if not shutil.which("micromamba"):
        sys.exit(
            "another system's Python comes from conda-forge, so micromamba must be on the PATH"
        )
    shutil.rmtree(target.folder, ignore_errors=True)
    place = ["--prefix", target.prefix, "--platform", target.conda_platform]
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "-qy", *place, *channel, f"python={VERSION}")
    if target.is_windows:  # micromamba has put pip where Linux would look, which hides `Lib`.
        shutil.rmtree(target.prefix / "lib", ignore_errors=True)
