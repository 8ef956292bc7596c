"""The disk cache, when processes share it, when it is damaged, and when it cannot be written."""

import multiprocessing
import os
import sys

import numpy as np
import pytest

from lanewise import cuda
from lanewise.backends import cache

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))


def launch_anew(factor=3):
    @cuda.jit
    def scale(values):
        values[cuda.grid(1)] *= factor

    values = np.arange(4)
    scale[1, 4](values)
    assert values.tolist() == [0, factor, 2 * factor, 3 * factor]


def run_at(start, function):
    start.wait()
    function()


def in_processes(*functions):
    """Starts them all at one moment, and requires that each succeeds."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    start = context.Barrier(len(functions))
    processes = [
        context.Process(target=run_at, args=(start, run), daemon=True) for run in functions
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * len(functions)


def files():
    return [path for path in cache.folder().rglob("*") if not path.is_dir()]


def test_processes_race_to_compile_one_kernel(monkeypatch):
    launch_anew(2)  # So that the children need not import the compiler.
    cache.clear()
    in_processes(*[launch_anew] * 4)
    assert len(files()) == 1
    monkeypatch.setattr("lanewise.backends.cpu.llvm.toolchain.to_object", None)
    launch_anew()


def use():
    cache.MAX_BYTES = 0
    for n in [*range(60)] * 4:
        content = bytes([n]) * 20_000
        assert cache.get_or_build(str(n), content.__bytes__) == content


def clear():
    for _ in range(40):
        cache.sizes(cache.entries())
        cache.clear()


def test_processes_read_write_evict_and_clear_at_once():
    in_processes(use, use, use, clear)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "one wrong bit": lambda path: path.write_bytes(
        path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1])
    ),
}
HAS_MODES = os.name == "posix"
DAMAGE_ON_POSIX = {
    "writable by others": lambda path: path.chmod(0o666),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path, 0o600)),
    "a broken link": lambda path: (path.unlink(), path.symlink_to("nothing")),
}


def test_a_damaged_entry_is_built_again():
    launch_anew()
    (path,) = files()
    sound = path.read_bytes()
    for name, damage in (DAMAGE | DAMAGE_ON_POSIX if HAS_MODES else DAMAGE).items():
        damage(path)
        launch_anew()
        assert files() == [path] and path.read_bytes() == sound, name
        assert not HAS_MODES or path.stat().st_mode & 0o777 == 0o600, name


def test_an_entry_under_another_name_is_not_run():
    launch_anew(2)
    (first,) = files()
    launch_anew(5)
    (second,) = set(files()) - {first}
    first.replace(second)
    launch_anew(5)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    places = [str(tmp_path / name) for name in ("file", "file/below", "x" * 300)]
    if HAS_MODES:
        (tmp_path / "loop").symlink_to("loop")
        places += [str(tmp_path / "loop/below"), "~no-such-user/cache"]
    for place in places:
        monkeypatch.setenv("LANEWISE_CACHE_DIR", place)
        launch_anew()


def on_a_full_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    launch_anew()


def test_an_entry_that_is_open_elsewhere_is_no_error():
    """Windows neither replaces nor removes such a file."""
    cache.put("key", b"old")
    (path,) = files()
    with open(path, "rb"):
        cache.put("key", b"new")
        assert files() == [path] and cache.find("key") in (b"old", b"new")
        assert cache.clear() == 1 - len(files())


@pytest.mark.skipif(not HAS_MODES, reason="Windows cannot limit the size of a process's files")
def test_a_failed_write_leaves_nothing_behind():
    in_processes(on_a_full_disk)
    assert not files()
    launch_anew()
    (path,) = files()
    path.unlink()
    path.mkdir()
    launch_anew()
    assert not files() and cache.clear() == 0
