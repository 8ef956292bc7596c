"""`print` as calls of `printf`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from lanewise import ir
from lanewise.backends.c_family.dialects import Dialect
from lanewise.backends.c_family.prelude import string_literal
from lanewise.backends.c_family.values import Values
from lanewise.errors import CompileError

_MAX_PRINTED = 32  # CUDA's limit for one `printf`.
_MAX_PRINTED_BOOLS = 6
_BYTE_FOLLOWS = "\0"  # Ends a text of `print` whose next operand is a byte of a string, or 0.
_ALL_BYTES = '"' + "".join(f"\\{n:03o}" for n in range(256)) + '"'


def statements(values: Values, op: ir.Op) -> Iterator[str]:
    bools = list(dict.fromkeys(arg for arg in op.args if arg.type is ir.BOOL))
    # The bytes of strings may take several calls.
    count = sum(not text.endswith(_BYTE_FOLLOWS) for text in op.format.texts[:-1])
    if count > _MAX_PRINTED or len(bools) > _MAX_PRINTED_BOOLS:
        limits = f"{_MAX_PRINTED} numbers, and of them {_MAX_PRINTED_BOOLS} bools"
        raise CompileError(f"on this device, print takes at most {limits}", op.loc)
    # OpenCL's %s takes only literals, so each combination of bools has a call of its own.
    for truths in itertools.product((True, False), repeat=len(bools)):
        known = dict(zip(bools, truths, strict=True))
        tests = [f"{'' if known[v] else '!'}({values.get(v)})" for v in bools]
        calls = " ".join(_calls(values, op, known))
        yield f"if ({' && '.join(tests)}) {{ {calls} }}" if tests else calls


def _calls(values: Values, op: ir.Op, bools: dict[ir.Value, bool]) -> Iterator[str]:
    dialect, template = values.prelude.dialect, ""
    items: list[str] = []
    codes = op.format.codes or [""] * len(op.args)
    for text, value, code in zip(op.format.texts, op.args, codes, strict=False):
        if len(items) == _MAX_PRINTED:
            yield _printf(template, items)
            template, items = "", []
        template += _escaped(dialect, text.removesuffix(_BYTE_FOLLOWS), items)
        type, operand = value.type, values.get(value)
        if text.endswith(_BYTE_FOLLOWS) and dialect.has_buffers:
            if template:
                yield _printf(template, items)
            yield f"if ({operand}) {_printf('%c', [operand])}"
            template, items = "", []
        elif text.endswith(_BYTE_FOLLOWS):  # One call keeps the threads' lines apart.
            template += "%.1s"
            items.append(f"{_ALL_BYTES} + {operand}")
        elif code:
            template += code.replace("ll", dialect.long_suffix)
            items.append(values.get(value, type))
        elif type is ir.BOOL:
            template += str(bools[value])
        elif type.is_float:
            template += "%f"
            items.append(operand)
        else:
            template += f"%{dialect.long_suffix}{'d' if type.signed else 'u'}"
            items.append(values.get(value, ir.I64 if type.signed else ir.U64))
    if template := template + _escaped(dialect, op.format.texts[-1], items):
        yield _printf(template, items)


def _escaped(dialect: Dialect, text: str, items: list[str]) -> str:
    if not dialect.has_buffers:
        return text.replace("%", "%%")
    items += ["'%'"] * text.count("%")  # Mesa prints `%%` as it stands.
    return text.replace("%", "%c")


def _printf(template: str, items: list[str]) -> str:
    return f"printf({', '.join([string_literal(template), *items])});"
