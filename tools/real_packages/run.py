"""Install other people's GPU packages, and run them unmodified under `pytest --lanewise`.

A package's own tests run where it has them. The others are compared with a reference by a file in
checks/. packages.toml lists all. Nothing is installed into this environment.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import platformdirs

HERE = Path(__file__).resolve().parent
PACKAGES = tomllib.loads((HERE / "packages.toml").read_text())
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
SECONDS_FOR_A_TEST = 1800


def fetch(source: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        if source.startswith("https:"):
            url, _, revision = source.rpartition("@")
            tree = Path(temporary, "tree")
            subprocess.run(["git", "clone", "--quiet", "--no-checkout", url, tree], check=True)
            subprocess.run(["git", "-C", tree, "checkout", "--quiet", revision], check=True)
        else:
            only_source = ["--no-deps", "--no-binary", source.partition("==")[0]]
            subprocess.run([*PIP, "download", *only_source, "-d", temporary, source], check=True)
            (archive,) = Path(temporary).iterdir()
            shutil.unpack_archive(archive, Path(temporary, "unpacked"), filter="data")
            (tree,) = Path(temporary, "unpacked").iterdir()
        tree.rename(folder)


def prepare(package: dict[str, Any], folder: Path) -> None:
    """What an earlier run finished is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    record, wanted = folder / "installed.txt", package.get("install", [])
    if wanted and not (record.exists() and record.read_text().split() == wanted):
        target = ["--no-deps", "--upgrade", "--target", folder / "site"]
        subprocess.run([*PIP, "install", *target, *wanted], check=True)
        record.write_text("\n".join(wanted))
    if "source" in package and not (folder / "source").exists():
        fetch(package["source"], folder / "source")
    (folder / "source").mkdir(exist_ok=True)


def run_tests(package: dict[str, Any], folder: Path, tests: list[str]) -> Counter[str]:
    paths = filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])
    settings = {"PYTHONPATH": os.pathsep.join(paths), "MPLBACKEND": "agg", "LANEWISE_DEVICE": "cpu"}
    where = {
        "cwd": folder / "source",
        "env": os.environ | settings | package.get("environment", {}),
    }
    if probe := package.get("probe"):
        code = f"import {probe.rpartition('.')[0]}; assert {probe}, 'it took its CPU path'"
        (folder / "probe.py").write_text(code)
        probing = [sys.executable, "-m", "lanewise", "run", folder / "probe.py"]
        subprocess.run(probing, check=True, **where)
    report = folder / "report.xml"
    report.unlink(missing_ok=True)
    tests = [str(HERE / each) if each.startswith("checks/") else each for each in tests]
    options = ["-q", "--tb=short", "--disable-warnings", "--continue-on-collection-errors"]
    options += ["-p", "no:cacheprovider", f"--timeout={SECONDS_FOR_A_TEST}", f"--junitxml={report}"]
    # With -P, the installed package is imported and not the source beside the tests.
    subprocess.run([sys.executable, "-P", "-m", "pytest", "--lanewise", *options, *tests], **where)
    if not report.exists():
        return Counter(crashed=1)
    return Counter(map(outcome, ElementTree.parse(report).iter("testcase")))


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PACKAGE", help=f"of: {', '.join(PACKAGES)}")
    parser.add_argument(
        "--folder", type=Path, default=platformdirs.user_cache_path("lanewise-real")
    )
    parser.add_argument("--long", action="store_true", help="also run the long simulations")
    parser.add_argument("--tests", nargs=argparse.REMAINDER, help="arguments for pytest instead")
    options = parser.parse_args()
    if unknown := set(options.names) - PACKAGES.keys():
        parser.error(f"unknown package {', '.join(unknown)}; there are {', '.join(PACKAGES)}")
    lines, is_good = [], True
    for name in options.names or PACKAGES:
        package, folder, start = PACKAGES[name], options.folder.resolve() / name, time.monotonic()
        tests = options.tests or package["tests"] + package.get("long", []) * options.long
        try:
            prepare(package, folder)
            counts = run_tests(package, folder, tests)
        except subprocess.CalledProcessError as error:
            print(error, file=sys.stderr)
            counts = Counter(unprepared=1)
        is_good &= bool(counts["passed"]) and counts.keys() <= {"passed", "skipped"}
        summary = ", ".join(f"{count} {what}" for what, count in counts.most_common())
        lines.append(f"{name:20} {summary} in {time.monotonic() - start:.0f} s")
    print(*lines, sep="\n")
    return 0 if is_good else 1


if __name__ == "__main__":
    sys.exit(main())
