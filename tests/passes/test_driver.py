import pkgutil
import re
from importlib import import_module

import numpy as np
import pytest

import lanewise as lw
import passes
from lanewise import cuda, ir
from lanewise.backends import cache
from lanewise.passes import driver
from lanewise.passes.catalogue import Kind, Pass
from passes.harness import lowered, optimised

ARRAY = np.zeros(4)


def count_up(a):
    for k in range(4):
        a[k] = k


def test_each_optimisation_has_a_test_that_fails_without_it():
    modules = [import_module(f"passes.{m.name}") for m in pkgutil.iter_modules(passes.__path__)]
    tests = [test for m in modules for name, test in vars(m).items() if name.startswith("test_")]
    tested = {getattr(test, "optimisation", None) for test in tests}
    assert not {each for each in Pass if each.kind is not Kind.REQUIRED} - tested


@pytest.mark.parametrize(
    "given", ["hoist,unroll_and_jam,privatisation", " Unroll-and-Jam  PRIVATIZATION, hoist,hoist,"]
)
def test_names_are_taken_as_people_write_them(given, monkeypatch):
    monkeypatch.setenv("LANEWISE_SKIP", given)
    assert driver.settings().skipped == (Pass.HOIST, Pass.UNROLL_AND_JAM, Pass.PRIVATISATION)


@pytest.mark.parametrize(
    "name, given, message",
    [
        ("SKIP", "hoist, hoisting", "^each name in LANEWISE_SKIP .* unroll, .*, not 'hoisting'"),
        ("SKIP", "Inline", "^correctness needs inline, .* one of fuse, keep_calls, "),
        ("DUMP", "streaming", "LANEWISE_DUMP must be one of ir, .* times, fuse, inline, "),
        ("VERIFY", "often", "LANEWISE_VERIFY must be one of "),
    ],
)
def test_a_launch_refuses_a_bad_name_and_lists_the_good_ones(name, given, message, monkeypatch):
    monkeypatch.setenv(f"LANEWISE_{name}", given)
    with pytest.raises(ValueError, match=message):
        cuda.jit(count_up)[1, 1](ARRAY)


@pytest.mark.parametrize(
    "given, shown, hidden",
    [
        ("unroll", {"unroll"}, {"inline", "hoist"}),
        ("all, Hoist", {"hoist"}, {"unroll"}),
        ("passes", {"fuse", "inline", "unroll", "regions"}, set()),
    ],
)
def test_the_ir_is_dumped_after_the_chosen_passes(given, shown, hidden, monkeypatch, capsys):
    monkeypatch.setenv("LANEWISE_DUMP", given)
    lowered(count_up, ARRAY, width=4, block=(4,))
    found = set(re.findall(r"^---- count_up: (\w+) ----\n.", capsys.readouterr().err, re.MULTILINE))
    assert shown <= found and hidden.isdisjoint(found)


def test_each_pass_that_runs_is_timed(monkeypatch, capsys):
    monkeypatch.setenv("LANEWISE_DUMP", "times")
    monkeypatch.setenv("LANEWISE_SKIP", "unroll")
    optimised(count_up, ARRAY)
    found = re.findall(r"^count_up: (\w+) took \d+\.\d+ ms$", capsys.readouterr().err, re.MULTILINE)
    assert {"fuse", "inline", "ranges"} <= set(found) and "unroll" not in found


def test_verification_names_the_pass_that_broke_the_ir(monkeypatch):
    def lose_the_parameters(function):
        copy = ir.Rewriter().run(function)
        copy.params = ()
        return copy

    monkeypatch.setenv("LANEWISE_VERIFY", "1")
    monkeypatch.setattr("lanewise.passes.pipeline.yield_while_polling", lose_the_parameters)
    with pytest.raises(ir.InvalidIR, match=r"after the pass polling, .* is out of scope"):
        optimised(count_up, ARRAY)


def test_what_is_skipped_is_part_of_the_key_of_the_disk_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    entries = []
    for skipped in ("", "unroll hoist", "hoist, unroll", ""):
        monkeypatch.setenv("LANEWISE_SKIP", skipped)
        with lw.use_device("cpu"):
            cuda.jit(count_up, cache=True)[1, 1](np.zeros(4))
        entries.append(len(list(cache.entries())))
    assert entries == [1, 2, 2, 2]
