"""Which rule types a call must not depend on the order in which modules were imported."""

import importlib
import itertools
import pkgutil

import pytest

import lanewise.language
from lanewise.language import registry
from lanewise.language.registry import Priority, overload
from lanewise.language.types import ArrayType, ElementType, NumberType, Type

LAYERS_WITH_RULES = ["cuda", "cuda.linking", "cuda.array_functions.ufuncs", "sycl", "block", "warp"]
LAYERS_WITH_RULES += ["tma", "algorithms", "export.rules"]


def with_subclasses(classes):
    found = set(classes) if isinstance(classes, tuple) else {classes}
    return found.union(*(with_subclasses(sub) for cls in found for sub in cls.__subclasses__()))


def undecided(table):
    """The pairs of rules that can meet the same arguments, and that only chance has ordered."""
    for (rank, first, rule), (later_rank, second, other) in itertools.combinations(table, 2):
        if rule is other or rank[0] < later_rank[0]:
            continue
        pairs = itertools.zip_longest(first, second, fillvalue=Type)
        matched = [(with_subclasses(a), with_subclasses(b)) for a, b in pairs]
        is_within = all(a <= b for a, b in matched) and rank < later_rank
        if all(a & b for a, b in matched) and not is_within:
            yield rule, other


def test_overlapping_rules_have_a_stated_order():
    modules = pkgutil.walk_packages(lanewise.language.__path__, "lanewise.language.")
    # The rules of `extending/` are listed in its `hooks.py`, and loading them would load Numba.
    for name in [module.name for module in modules if ".extending." not in module.name]:
        importlib.import_module(name)
    for name in LAYERS_WITH_RULES:
        importlib.import_module(f"lanewise.{name}")
    tables = {**registry.CALLS, "conversions": registry.CONVERSIONS}
    assert not [(target, *pair) for target, table in tables.items() for pair in undecided(table)]


@pytest.mark.parametrize("step", [1, -1])
def test_priority_goes_first_and_then_the_more_specific_pattern(monkeypatch, step):
    monkeypatch.setattr(registry, "CALLS", {})
    rules = [
        ((), Priority.HIGH),
        ((NumberType, NumberType), Priority.NORMAL),
        ((NumberType,), Priority.NORMAL),
        ((ElementType,), Priority.NORMAL),
        (((ElementType, ArrayType),), Priority.NORMAL),
        ((NumberType, NumberType), Priority.LOW),
    ]
    for name, (pattern, priority) in list(zip("abcdef", rules, strict=True))[::step]:
        overload(len, on=pattern, priority=priority)(name)
    assert [rule for *_, rule in registry.CALLS[len]] == list("abcdef")
    assert not list(undecided(registry.CALLS[len]))

    overload(len, on=(Type, ArrayType))("g")
    assert {rule for pair in undecided(registry.CALLS[len]) for rule in pair} == set("cdeg")
