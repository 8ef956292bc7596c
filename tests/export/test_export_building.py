"""What `lw.entry`, `lw.export` and `lanewise export` accept, refuse and leave on disk."""

import ctypes
import math
import platform
import sys

import numpy as np
import pytest
import tvm_ffi
from click.testing import CliRunner

import lanewise as lw
from lanewise import cuda
from lanewise.cli import main


@cuda.jit
def waves(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] = math.floor(x[i] * 3 + 0.5) + math.exp(-x[i]) * round(x[i]) + math.tan(x[i])


@lw.entry("void(float32[::1])")
def make_waves(x):
    waves[(x.size + 63) // 64, 64](x)


def constant(value, name="answer"):
    return lw.entry("int64()", name=name)(lambda: value)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86-64's levels")
def test_the_baseline_gives_the_jits_numbers(tmp_path):
    lw.export(tmp_path / "libold.so", make_waves, cpu=" X86_64 ", device="CPU")
    exported = np.random.default_rng(0).uniform(-9, 9, 1001).astype(np.float32)
    jitted = exported.copy()
    tvm_ffi.load_module(str(tmp_path / "libold.so")).make_waves(exported)
    with lw.use_device("cpu"):
        make_waves(jitted)
    np.testing.assert_array_equal(exported, jitted)


def test_awkward_paths_and_a_failure_that_loses_nothing(tmp_path, monkeypatch):
    folder = tmp_path / "mes données" / "@new, $HOME"
    path = folder / "libcafé crème, v2.so.1"
    lw.export(str(path), (constant(42),))
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert set(before) == {path.name, "libcafé crème, v2.h"}

    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="no `cc` on the PATH"):
        lw.export(path, [constant(1)])
    (tmp_path / "cc").write_text("#!/bin/sh\necho half > library.so; echo disk full >&2; exit 1\n")
    (tmp_path / "cc").chmod(0o755)
    with pytest.raises(RuntimeError, match=r"could not build libcafé.*\ndisk full"):
        lw.export(path, [constant(1)])
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before

    library, result = ctypes.CDLL(str(path)), ctypes.c_int64()
    assert library.cafe_creme_v2_abi_version() == 1
    assert library.answer_call(None, ctypes.byref(result)) == 0
    assert result.value == 42


def test_files_that_are_not_ours_are_kept(tmp_path):
    (tmp_path / "libmine.h").write_text("int mine;")
    with pytest.raises(FileExistsError, match=r"libmine\.h, which lanewise did not write"):
        lw.export(tmp_path / "libmine.so", [constant(1)])
    with pytest.raises(ValueError, match=r"must end in \.so"):
        lw.export(tmp_path / "libmine.h", [constant(1)])
    assert (tmp_path / "libmine.h").read_text() == "int mine;"


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["größe"], "not a C identifier"),
        (["a b"], "not a C identifier"),
        (["new"], "C or C\\+\\+ reserves it"),
        (["free"], "the C library has that name"),
        (["gamma"], "the C library has that name"),
        (["assert"], "the C library has that name"),
        (["_init"], "belong to C"),
        (["int32_t"], "belong to C"),
        (["DLTensor"], "belong to C"),
        (["lw_run"], "belong to C"),
        (["f", "f"], "also the name of another entry"),
        (["f", "f_call"], "also the name of the typed function of `f`"),
        (["x_last_error"], "the library's own interface"),
    ],
)
def test_names_that_are_refused(tmp_path, names, reason):
    with pytest.raises(ValueError, match=reason):
        lw.export(tmp_path / "libx.so", [constant(1, name) for name in names])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("entries", "options", "error", "text"),
    [
        ([make_waves], {"device": "cuda:0"}, ValueError, "exports only CPU code"),
        ([make_waves], {"cpu": "sm_90"}, ValueError, "exports only CPU code"),
        ([make_waves], {"cpu": "fast"}, ValueError, "cpu must be one of portable, native"),
        ([], {}, ValueError, "no entries"),
        (math, {}, TypeError, "only a function with @lw.entry"),
        ([waves], {}, TypeError, "write an entry that launches it"),
        (waves, {}, TypeError, "write an entry that launches it"),
        ([lw.entry("(int64[:],)", name="f")(lambda x: x)], {}, TypeError, "cannot return int64"),
    ],
)
def test_exports_that_are_refused(tmp_path, entries, options, error, text):
    with pytest.raises(error, match=text):
        lw.export(tmp_path / "libx.so", entries, **options)


@pytest.mark.parametrize(
    ("signature", "function", "text"),
    [
        (lambda x: None, None, "an entry needs a signature"),
        ("void(int64)", lambda x, y: None, "has 2 parameters, but its signature"),
        ("void(int64)", lambda *x: None, "only positional parameters"),
        ("void(complex128)", lambda x: None, "parameter `x` of `<lambda>` cannot be complex128"),
        ("int64[:](int64)", lambda x: None, "cannot return int64"),
    ],
)
def test_entries_that_are_refused(signature, function, text):
    with pytest.raises(TypeError, match=text):
        lw.entry(signature)(function)


def test_a_name_must_be_a_string():
    with pytest.raises(TypeError, match="`name` must be a string"):
        constant(1, name=b"f")


def plain(x):
    return x


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (lambda x: cuda.grid(1), "there are no threads, blocks or warps"),
        (lambda x: cuda.local.array(4, np.int8)[0], "make the array with lw.empty"),
        (lambda x: waves[x.size / 64, 64](x), "must be an integer, not float64; use //"),
        (lambda x: waves[1, (64, 64)](x), "a block has 4096 threads; the limit is 1024"),
        (lambda x: waves[1, 1, 1024](x), "an entry has no streams"),
        (lambda x: waves[1](x), r"a launch is written kernel\[grid, block\]"),
        (lambda x: waves[1, 1](x, x), "cannot call `waves`: too many positional"),
        (lambda x: waves[1, 1]("text"), "an entry cannot pass str to a kernel"),
        (lambda x: waves[1, 1](x.size), "no attribute `size`(.|\n)*called from"),
        (lambda x: lw.empty(1, device="cuda").size, "`empty` does not take int64, `device=`"),
        (lambda x: plain(1), "`plain` cannot be called in an entry; if it is yours"),
    ],
)
def test_compile_errors_point_at_the_line(tmp_path, body, text):
    with pytest.raises(lw.CompileError, match=text) as caught:
        lw.export(tmp_path / "libx.so", [lw.entry("(float32[:],)", name="f")(body)])
    assert f'{__file__}", line {body.__code__.co_firstlineno},' in str(caught.value)


def test_kernels_still_cannot_launch_or_allocate(tmp_path):
    for body in (lambda x: waves[1, 1](x), lambda x: lw.empty(1).fill(0)):
        inner = cuda.jit(body)
        with pytest.raises(lw.CompileError):
            lw.export(
                tmp_path / "libx.so", lw.entry("(float32[:],)", name="f")(lambda x: inner[1, 1](x))
            )


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour_of_module.py").write_text("VALUE = 5\n")
    (tmp_path / "my module.py").write_text(
        "import lanewise as lw\nfrom neighbour_of_module import VALUE\n"
        "@lw.entry('int64()')\ndef good(): return VALUE\n"
        "@lw.entry('int64()')\ndef bad(): return missing\n"
        "if __name__ == '__main__': raise SystemExit('ran as a script')\n"
    )

    def command(*args):
        result = CliRunner().invoke(main, ["export", *args], catch_exceptions=False)
        return result.exit_code, result.output

    for args, text in [
        (["my module.py"], "the name `missing` is not defined"),
        (["my module.py", "--entry", "god"], "no entry named god; it has good, bad"),
        (["my module.py", "--device", "CUDA"], "exports only CPU code"),
        (["neighbour_of_module.py"], "has no function with @lw.entry"),
    ]:
        code, output = command(*args)
        assert code == 1
        assert text in output
    assert command("my module.py", "--entry", "good", "--cpu", "Native")[0] == 0
    assert tvm_ffi.load_module(str(tmp_path / "libmy module.so")).good() == 5
