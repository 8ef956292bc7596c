"""The disk cache, when processes share it, when it is damaged, and when it cannot be written."""

import multiprocessing
import os
import resource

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


def in_processes(*functions):
    """Starts them all at one moment, and requires that each succeeds."""
    context = multiprocessing.get_context("fork")
    start = context.Barrier(len(functions))
    processes = [
        context.Process(target=lambda run=run: (start.wait(), run()), daemon=True)
        for run in functions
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


def test_processes_read_write_evict_and_clear_at_once(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 0)

    def use():
        for n in [*range(60)] * 4:
            content = bytes([n]) * 20_000
            assert cache.get_or_build(str(n), content.__bytes__) == content

    def clear():
        for _ in range(40):
            cache.sizes(cache.entries())
            cache.clear()

    in_processes(use, use, use, clear)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "one wrong bit": lambda path: path.write_bytes(
        path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1])
    ),
    "writable by others": lambda path: path.chmod(0o666),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path, 0o600)),
    "a broken link": lambda path: (path.unlink(), path.symlink_to("nothing")),
}


def test_a_damaged_entry_is_built_again():
    launch_anew()
    (path,) = files()
    sound = path.read_bytes()
    for name, damage in DAMAGE.items():
        damage(path)
        launch_anew()
        assert files() == [path] and path.stat().st_mode & 0o777 == 0o600, name
        assert path.read_bytes() == sound, name


def test_an_entry_under_another_name_is_not_run():
    launch_anew(2)
    (first,) = files()
    launch_anew(5)
    (second,) = set(files()) - {first}
    first.replace(second)
    launch_anew(5)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    places = "file", "file/below", "loop/below", "x" * 300
    for place in [*(str(tmp_path / name) for name in places), "~no-such-user/cache"]:
        monkeypatch.setenv("LANEWISE_CACHE_DIR", place)
        launch_anew()


def test_a_failed_write_leaves_nothing_behind():
    def on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        launch_anew()

    in_processes(on_a_full_disk)
    assert not files()
    launch_anew()
    (path,) = files()
    path.unlink()
    path.mkdir()
    launch_anew()
    assert not files() and cache.clear() == 0
