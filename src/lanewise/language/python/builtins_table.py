"""Where the rules for the rarer parts of Python are. Each module is loaded on first use."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise.language.context import Context, bound, method
from lanewise.language.dtypes.complexes import ANY_NUMBER
from lanewise.language.dtypes.strings import SEARCHES, StringType
from lanewise.language.extending import hooks
from lanewise.language.operator_tables import ORDERS
from lanewise.language.python.iteration import IteratorType
from lanewise.language.python.ranges import RANGE, RangeType
from lanewise.language.python.statics import STATIC
from lanewise.language.python.tuples import SliceType
from lanewise.language.registry import Pattern, Priority, Rule, attribute, deferred, overload
from lanewise.language.types import ArrayType, NumberType, StaticType, TupleType
from lanewise.language.values import Value

_TEXT = ((StaticType, StringType),)


def _define(target: object, on: Pattern, place: str, *leading: object) -> None:
    overload(target, on=on)(deferred(place, *leading))


_define(next, (IteratorType,), "python.iterables.next_item")
_define(map, (), "python.iterables.mapped")
_define(filter, (), "python.iterables.filtered")
_define(sum, (), "python.iterables.total")
_define(math.prod, (), "python.iterables.product")
_define(any, (), "python.iterables.any_item")
_define(all, (), "python.iterables.every_item")
_define(operator.contains, (IteratorType,), "python.iterables.has_item")
_define(operator.countOf, (), "python.iterables.count")
_define(operator.indexOf, (), "python.iterables.index")
_define(functools.reduce, (), "python.iterables.reduced")
for _builtin in (min, max):
    _define(_builtin, (), "python.iterables.extreme", _builtin)

_define(np.ndindex, (), "ndarray.iterators.indices")
_define(np.ndenumerate, (ArrayType,), "ndarray.iterators.enumerated")
_define(np.nditer, ((ArrayType, TupleType),), "ndarray.iterators.in_step")

_define(tuple, (), "python.sequences.as_tuple")
_define(list, (), "python.sequences.as_list")
_define(operator.mul, (TupleType, NumberType), "python.sequences.repeated")
_define(operator.mul, (NumberType, TupleType), "python.sequences.repeated")
overload(operator.concat, on=((TupleType, StaticType),))(
    lambda ctx, left, right, /: ctx.apply(operator.add, left, right)
)
_define(operator.contains, RANGE, "python.sequences.in_range")
_define(operator.getitem, (RangeType, NumberType), "python.sequences.range_item")
_define(operator.getitem, (RangeType, SliceType), "python.sequences.cut_range")
for _compare in (operator.eq, operator.ne):
    _define(_compare, (RangeType, RangeType), "python.sequences.compare_ranges", _compare)
    _define(_compare, (SliceType, SliceType), "python.sequences.compare_slices", _compare)
for _name in ("start", "stop", "step"):
    attribute(SliceType, _name)(deferred("python.sequences.slice_bound", _name))
method(SliceType, "indices")(deferred("python.sequences.slice_indices"))
method(RangeType, "index")(deferred("python.sequences.range_index"))
method(RangeType, "count")(deferred("python.sequences.range_count"))


def _tuple_method(name: str, rule: Rule, ctx: Context, value: Value) -> Any:
    assert isinstance(value.type, TupleType)
    if name in value.type.fields:
        return value.items[value.type.fields.index(name)]
    if not hasattr(list if value.type.is_list else tuple, name):
        return NotImplemented
    return bound(value, name, rule)


for _name, _rule in {
    "index": deferred("python.iterables.index"),
    "count": deferred("python.iterables.count"),
    "copy": deferred("python.sequences.as_list"),
    **{
        name: deferred("python.sequences.refuse_change", name)
        for name in "append clear extend insert pop remove reverse sort".split()
    },
}.items():
    attribute(TupleType, _name)(partial(_tuple_method, _name, _rule))

for _target in (operator.add, operator.mul, operator.mod, operator.contains, *ORDERS):
    _define(_target, STATIC, "python.texts.folded", _target)
_define(operator.mul, (NumberType, StaticType), "python.texts.folded", operator.mul)
for _writer in (str, repr, bin, oct, hex, format):
    _define(_writer, (), "python.texts.written", _writer)
for _target in ORDERS:
    _define(_target, (StringType, *_TEXT), "python.texts.ordered", _target)
    _define(_target, (StaticType, StringType), "python.texts.ordered", _target)
overload(operator.contains, on=_TEXT, priority=Priority.HIGH)(deferred("python.texts.contains"))
for _text in (StaticType, StringType):
    _define(operator.getitem, (_text, (NumberType, SliceType)), "python.texts.item")
_define(iter, _TEXT, "python.texts.iterate")
_define(reversed, STATIC, "python.texts.reverse")
_define(ord, _TEXT, "python.texts.code_of")
_define(chr, (NumberType,), "python.texts.character")
for _name in SEARCHES:
    method(StringType, _name)(deferred("python.texts.search", _name))

_define(isinstance, (), "python.introspection.is_instance")
_define(issubclass, STATIC, "python.introspection.is_subclass")
_define(type, (), "python.introspection.class_of")
_define(hasattr, (), "python.introspection.has_attribute")
_define(getattr, (), "python.introspection.get_attribute")
_define(callable, (), "python.introspection.is_callable")
_define(operator.or_, STATIC, "python.introspection.either_class")

_define(hash, (), "python.hashing.hash_of")
_define(pow, (), "python.operators.power")
_define(operator.index, (NumberType,), "python.operators.as_integer")
overload(operator.inv)(lambda ctx, value: ctx.apply(operator.invert, value))
overload(operator.abs)(lambda ctx, value: ctx.apply(abs, value))
overload(operator.truth)(lambda ctx, value: ctx.apply(bool, value))
overload(operator.is_not)(
    lambda ctx, left, right: ctx.apply(operator.not_, ctx.apply(operator.is_, left, right))
)
for _target in (operator.itemgetter, operator.attrgetter):
    _define(_target, (), "python.operators.getter", _target)
for _class in (bool, int, float):
    overload(_class)(partial(lambda cls, ctx: ctx.constant(cls()), _class))

for _name in (
    "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log log10 phase polar "
    "rect sin sinh sqrt tan tanh"
).split():
    _define(getattr(cmath, _name), (ANY_NUMBER,), "math.complex_maths.call", _name)
for _name in "gcd lcm isqrt factorial comb perm dist hypot isclose ulp".split():
    _define(getattr(math, _name), (), f"math.routines.{_name}")
_define(cmath.isclose, (), "math.routines.isclose")

_CALLS_OF_OBJECTS = (
    hooks.call,
    deferred("python.operators.call_special"),
    deferred("python.texts.call_method"),
)


@overload(operator.call, on=STATIC)
def _call_object(ctx: Context, /, *args: Value, **kwargs: Value) -> Any:
    """No pattern tells these callees apart, so each rule looks at the object in turn."""
    for rule in _CALLS_OF_OBJECTS:
        if result := ctx.run_rule(rule, *args, **kwargs):
            return result
    return NotImplemented
