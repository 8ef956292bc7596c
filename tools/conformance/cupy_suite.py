"""Run CuPy's own tests against the stand-in, from a checkout of github.com/cupy/cupy.

Each file runs under pytest in a process of its own, which writes a journal. A run that is given
the same `--journal` folder goes on where the last one stopped. A test function passes if all of
its cases that ran pass.
"""

from __future__ import annotations

import argparse
import ast
import json
import os
import random
import resource
import signal
import sys
import tempfile
import tomllib
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import cupy_internals
import pytest

SCOPE_FILE = Path(__file__).with_name("cupy_out_of_scope.toml")
FOLDERS = ("cupy_tests", "cupyx_tests")
Record = dict[str, str]  # A case's "test", "case", "status" and "reason".


@cache
def scope_rules() -> dict[str, dict[str, str]]:
    return tomllib.loads(SCOPE_FILE.read_text(encoding="utf-8"))


def is_in_scope(file: str, test: str) -> bool:
    """With "*" for `test`, whether any of the file is."""
    rules = (tests for files, tests in scope_rules().items() if fnmatchcase(file, f"*{files}"))
    return not any(fnmatchcase(test, pattern) for tests in rules for pattern in tests)


def tests_in(path: Path) -> Iterator[str]:
    """By reading the file, for one that cannot be imported."""
    for node in ast.parse(path.read_bytes()).body:
        is_class = isinstance(node, ast.ClassDef)
        for each in node.body if is_class else [node]:
            if isinstance(each, ast.FunctionDef) and each.name.startswith("test"):
                yield f"{node.name}.{each.name}" if is_class else each.name


def read(journal: Path) -> dict[str, Record]:
    """The last record of each case. A line without its end was cut short."""
    lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
    return {record["case"]: record for record in map(json.loads, lines)}


def one_line(error: BaseException) -> str:
    """Without the frames of the tracebacks that CuPy's helpers put in their messages."""
    lines = f"{type(error).__name__}: {error}".splitlines()
    kept = (line for line in lines if not line.startswith(("  ", "Traceback")))
    return " ".join(" ".join(kept).split())[:400]


class Recorder:
    """A pytest plugin that picks the cases of one file, and writes down what became of them."""

    def __init__(self, file: str, journal: Path, most_cases: int) -> None:
        self.file, self.most_cases, self.done = file, most_cases, read(journal)
        self.journal = journal.open("a", buffering=1, encoding="utf-8")
        self.outcome = "pass", ""

    def write(self, test: str, case: str, status: str, reason: str = "") -> None:
        record = {"test": test, "case": case, "status": status, "reason": reason}
        print(json.dumps(record), file=self.journal)

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: Any) -> Any:
        yield
        cases = metafunc._calls  # Sampling later would cost an item for each of many thousands.
        if 0 < self.most_cases < len(cases):
            cases[:] = random.Random(metafunc.definition.nodeid).sample(cases, self.most_cases)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            error = call.excinfo.value
            for test in filter(lambda test: is_in_scope(self.file, test), tests_in(node.path)):
                self.write(test, test, "fail", f"loading: {one_line(error.__cause__ or error)}")

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        cupy_internals.end_of_loading()
        items[:] = [
            item
            for item in items
            if is_in_scope(self.file, name_of(item)) and item.nodeid not in self.done
        ]

    def pytest_runtest_protocol(self, item: Any) -> None:
        self.outcome = "pass", ""
        self.write(name_of(item), item.nodeid, "fail", "the process crashed or hung")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        item.repr_failure = item._repr_failure_py = lambda *args, **options: ""  # They are slow.
        report = yield
        if call.excinfo and self.outcome[0] == "pass":
            self.outcome = "skip" if report.skipped else "fail", one_line(call.excinfo.value)
        if call.when == "teardown":
            self.write(name_of(item), item.nodeid, *self.outcome)
        return report


def name_of(item: Any) -> str:
    """`Class.function`. CuPy makes a numbered class for each set of a TestCase's parameters."""
    owner = item.cls.__name__.partition("_param_")[0] + "." if item.cls else ""
    return owner + item.originalname


def work(args: argparse.Namespace, file: str, journal: Path) -> NoReturn:
    options = ["--assert=plain", "--tb=no", "-p", "no:cacheprovider", "-p", "pytest_timeout"]
    options += ["--timeout", str(args.timeout), "-m", "not slow and not multi_gpu"]
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The journal is the report.
    resource.setrlimit(resource.RLIMIT_DATA, (args.memory << 30,) * 2)
    try:
        pytest.main([file, *options], [Recorder(file, journal, args.cases)])
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def run_file(args: argparse.Namespace, file: str) -> list[Record]:
    """Starts another worker after each that a test ends."""
    journal = args.journal / (file.replace("/", ".") + ".jsonl")
    finished = journal.with_suffix(".done")
    if args.retry and finished.exists():
        kept = (
            json.dumps(each) + "\n" for each in read(journal).values() if each["status"] != "fail"
        )
        journal.write_text("".join(kept), encoding="utf-8")
        finished.unlink()
    while not finished.exists() and not args.report:
        before = len(read(journal))
        if not (worker := os.fork()):
            work(args, file, journal)
        try:
            _, status = os.waitpid(worker, 0)
        except KeyboardInterrupt:
            os.kill(worker, signal.SIGKILL)
            raise
        if not status:
            finished.touch()
        elif len(read(journal)) == before:
            sys.exit(f"cupy suite: the process ends while it loads {file}")
    return [each for each in read(journal).values() if is_in_scope(file, each["test"])]


def tally(records: list[Record], shows_failures: bool) -> Counter[str]:
    by_test = defaultdict(list)
    for record in records:
        by_test[record["test"]].append(record)
    counts = Counter(f"cases {record['status']}" for record in records)
    for test, cases in by_test.items():
        failed = [case for case in cases if case["status"] == "fail"]
        has_passed = any(case["status"] == "pass" for case in cases)
        counts["fail" if failed else "pass" if has_passed else "skip"] += 1
        if failed and shows_failures:
            print(f"    {test} ({len(failed)} of {len(cases)}): {failed[0]['reason']}")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description="Run CuPy's tests against lanewise's stand-in.")
    parser.add_argument("checkout", type=Path, help="a checkout of CuPy, which need not be built")
    parser.add_argument("filters", nargs="*", help="only files whose path contains one of these")
    parser.add_argument("--cases", type=int, default=0, help="a seeded sample of each test's cases")
    parser.add_argument("--journal", type=Path, metavar="FOLDER", help="keep outcomes, and resume")
    parser.add_argument("--retry", action="store_true", help="run the journal's failures again")
    parser.add_argument("--report", action="store_true", help="only report what the journal has")
    parser.add_argument("--failures", action="store_true", help="give a reason for each failure")
    parser.add_argument("--timeout", type=float, default=120.0, help="seconds per case (120)")
    parser.add_argument("--memory", type=int, default=3, help="GiB that a worker may take (3)")
    args = parser.parse_intermixed_args()
    args.journal = (args.journal or Path(tempfile.mkdtemp(prefix="cupy-suite-"))).resolve()
    args.journal.mkdir(parents=True, exist_ok=True)
    checkout = args.checkout.resolve()
    paths = (path for name in FOLDERS for path in (checkout / "tests" / name).rglob("test_*.py"))
    files = sorted(path.relative_to(checkout / "tests").as_posix() for path in paths)
    files = [file for file in files if any(part in file for part in args.filters or [""])]
    if not (files := [file for file in files if is_in_scope(file, "*")]):
        sys.exit(f"cupy suite: no test file in scope matches, in {checkout / 'tests'}")
    os.chdir(checkout / "tests")
    if not args.report:
        cupy_internals.prepare(checkout)
    total: Counter[str] = Counter()
    for file in files:
        counts = tally(run_file(args, file), args.failures)
        total += counts
        print(f"{file:80} {counts['pass']:4} pass {counts['fail']:4} fail", flush=True)
    for what, prefix in (("test functions", ""), ("cases", "cases ")):
        passed, failed, skipped = (total[prefix + status] for status in ("pass", "fail", "skip"))
        share = f"{100 * passed / max(passed + failed, 1):.1f}%"
        print(
            f"cupy suite: {passed} of {passed + failed} in-scope {what} pass ({share}); "
            f"the suite itself skips {skipped}, or expects them to fail"
        )


if __name__ == "__main__":
    main()
