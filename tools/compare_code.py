"""Compares the code that two commits generate, for the benchmarks and for generated programs.

    python tools/compare_code.py OLD [NEW]

NEW is the working tree unless it is given. Each side runs in its own tree, and is asked only for
what `LANEWISE_DUMP` prints, so the two need share no internals. The code of a commit is kept in
build/generated-code, where `diff` can show more than the summary does.
"""

import argparse
import contextlib
import difflib
import importlib
import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KEPT = ROOT / "build" / "generated-code"
# Numbers that the emitters hand out in order, and the comments of LLVM and of its assembly.
NUMBERED = re.compile(r"(?<![\w.])(%[vs]|b|\.LBB\d+_|\.LCPI\d+_)\d+\b")
COMMENT = re.compile(r"^\s*[;#] .*\n|[ \t]+# .*", re.MULTILINE)


def normalised(code):
    numbers = {}
    bare = COMMENT.sub("", code).replace(f"{Path.cwd()}{os.sep}", "")  # From C's `#line`.
    return NUMBERED.sub(lambda name: f"{name[1]}{numbers.setdefault(name[0], len(numbers))}", bare)


def launches(workloads, programs):
    """Each name, with what compiles and runs its kernel. It imports from the tree in hand."""
    for path in map(Path, workloads):
        sys.path.append(str(path.parent))
        for make in importlib.import_module(path.stem).WORKLOADS:
            job = make(False)
            yield make.__name__, lambda job=job: job.kernel[job.grid, job.block](*job.args)
    for seed in range(programs):
        from differential.generator import generate
        from differential.idioms import compose

        program = (compose if seed % 8 else generate)(seed)
        yield f"program-{seed}", lambda program=program: program.run(program.kernel())


def write_code(folder, options):
    import lanewise

    for name, launch in launches(options.workloads, options.programs):
        if not (folder / name).exists():
            with contextlib.redirect_stderr(io.StringIO()) as dump:
                try:
                    launch()
                except lanewise.CompileError as error:
                    print("refused:", str(error).partition("\n")[0], file=dump)
            (folder / name).write_text(normalised(dump.getvalue()))


def git(*words):
    return subprocess.run(["git", *words], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def code_of(revision, options):
    """The folder that has a file of code for each launch."""
    commit = revision and git("rev-parse", "--short", revision).decode().strip()
    tree = KEPT / commit / "tree" if commit else ROOT
    if not tree.exists():
        with tarfile.open(fileobj=io.BytesIO(git("archive", commit))) as archive:
            archive.extractall(tree, filter="data")
        subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "-i"], cwd=tree, check=True)
    folder = KEPT / (commit or "working-tree") / f"{options.device}-{options.stage}"
    folder.mkdir(parents=True, exist_ok=True)
    for stale in () if commit else folder.iterdir():
        stale.unlink()
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "PYTHONPATH": os.pathsep.join(str(tree / name) for name in ("src", "tests")),
            "LANEWISE_DEVICE": options.device,
            "LANEWISE_DUMP": options.stage,
            "LANEWISE_CACHE_DIR": cache,
        }
        command = [sys.executable, __file__, *sys.argv[1:], "--write", str(folder)]
        subprocess.run(command, cwd=tree, env=os.environ | settings, check=True)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("old")
    parser.add_argument("new", nargs="?")
    parser.add_argument("--programs", type=int, default=200, help="how many to generate")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--stage", default="llvm", help="as in LANEWISE_DUMP: asm, c, optimised")
    benchmarks = ["benchmarks/workloads.py", "benchmarks/more_workloads.py"]
    parser.add_argument("--workloads", nargs="*", default=benchmarks, help="files of benchmarks")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return write_code(options.write, options)
    old, new = code_of(options.old, options), code_of(options.new, options)
    names = sorted({path.name for path in old.iterdir()} & {path.name for path in new.iterdir()})
    differing = 0
    for name in names:
        before, after = ((folder / name).read_text().splitlines() for folder in (old, new))
        if not after:
            sys.exit(f"{name} gave no code: {options.device} has no stage `{options.stage}`")
        if before != after:
            differing += 1
            first = next(
                line for line in difflib.unified_diff(before, after, n=0) if line[0] == "@"
            )
            print(f"{name}: {len(before)} lines became {len(after)}, first at {first.strip()}")
    print(f"{differing} of {len(names)} differ; see {old} and {new}")
    return bool(differing or not names)


if __name__ == "__main__":
    sys.exit(main())
