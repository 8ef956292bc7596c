"""The IR's pure operations as C expressions, with nothing left undefined."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.c_family.cuda import helpers as cuda_helpers
from lanewise.backends.c_family.cuda import instructions as cuda_instructions
from lanewise.backends.c_family.prelude import Prelude, unsigned
from lanewise.backends.c_family.values import Values
from lanewise.ir.ops import COMPARISONS
from lanewise.passes.analysis.intervals import fits, range_of, whole
from lanewise.passes.analysis.narrowing import narrow_type, works_on_low_bits

Typed = tuple[str, ir.Type]

SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
}  # fmt: skip
_COUNTS_BITS = ("popcount", "clz", "bitreverse")


def compute(values: Values, op: ir.Op) -> Typed:
    """An expression, and the type that it has once C's promotions are undone."""
    name, args, (result,) = op.name, op.args, op.results
    if name == "select":
        type = values.held_as(result)
        when_true, when_false = (values.get(arg, type) for arg in args[1:])
        return f"{values.get(args[0])} ? {when_true} : {when_false}", type
    if name.startswith("cuda_"):
        function = cuda_instructions.function_for(values.prelude, op)
        return f"{function}({', '.join(map(values.get, args))})", result.type
    if name in ("cast", "bitcast"):
        return _cast(values, op)
    if args[0].type.is_float:
        operands = [values.get(arg) for arg in args]
        return _float(values.prelude, name, operands, args[0].type), result.type
    type = _working_type(values, op)
    if type.bits == 64 and name in ("lt", "le") and (text := _compared_in_32_bits(values, op)):
        return text, ir.BOOL
    return _integer(values, op, type), ir.BOOL if name in COMPARISONS else type


def extreme(name: str, x: str, y: str, type: ir.Type) -> str:
    """`min` or `max`. Spelt out for floats too, since `fmin` may give either of 0.0 and -0.0."""
    is_better = f"{y} {'<' if name == 'min' else '>'} {x}"
    if type.is_float:
        is_better += f" || {x} != {x}"
    return f"{is_better} ? {y} : {x}"


def _float(prelude: Prelude, name: str, operands: list[str], type: ir.Type) -> str:
    if name in SYMBOLS:
        return f" {SYMBOLS[name]} ".join(operands)
    if name == "neg":
        return f"-{operands[0]}"
    if name in ("min", "max"):
        return extreme(name, operands[0], operands[1], type)
    if name == "pow" and type is ir.F32 and prelude.dialect.has_fast_power:
        return f"{cuda_helpers.fast_power(prelude)}({', '.join(operands)})"
    suffix = prelude.dialect.float_suffix if type is ir.F32 else ""
    return f"{'fabs' if name == 'abs' else name}{suffix}({', '.join(operands)})"


def _working_type(values: Values, op: ir.Op) -> ir.Type:
    type, (result,) = op.args[0].type, op.results
    if type.bits < 64 or op.name in _COUNTS_BITS:
        return type
    if works_on_low_bits(op):
        return values.held_as(result)
    return narrow_type(*op.args, *(() if op.name in COMPARISONS else op.results)) or type


def _compared_in_32_bits(values: Values, op: ir.Op) -> str | None:
    """For `i < n - 1`, and for an `i` that only a u32 holds beside an `n` that may be negative."""
    left, right = op.args
    symbol = SYMBOLS[op.name]
    for side, (wide, other) in enumerate([(left, right), (right, left)]):
        total = ir.made_by(wide, "add")
        if not total or not isinstance(total.args[1], ir.Const) or left.type is not ir.I64:
            continue
        rest, shift = total.args[0], int(total.args[1].value)
        low, high = range_of(other)
        bounds = range_of(rest), (low, high), (low - shift, high - shift), (shift, shift)
        if all(fits(each, ir.I32) for each in bounds):
            moved = f"{values.get(other, ir.I32)} - {values.prelude.literal(ir.I32, shift)}"
            return f" {symbol} ".join([values.get(rest, ir.I32), moved][:: -1 if side else 1])
    signed, positive = (right, left) if op.name == "lt" else (left, right)
    if narrow_type(signed) is ir.I32 and fits(range_of(positive), ir.U32):
        limit = values.get(signed, ir.I32)
        spelt = {
            signed: f"(u32)({limit} < 0 ? 0 : {limit})",
            positive: values.get(positive, ir.U32),
        }
        return f"{spelt[left]} {symbol} {spelt[right]}"
    return None


def _integer(values: Values, op: ir.Op, type: ir.Type) -> str:
    name, args, prelude = op.name, op.args, values.prelude
    own = [values.get(arg, type) for arg in args]
    x, y = own[0], own[-1]
    word = unsigned(type)
    words = [values.get(arg, word) for arg in args]
    match name:
        case "add" | "sub" | "mul" | "neg":
            # Signed arithmetic that cannot overflow leaves the C compiler more to work with.
            operands = own if _cannot_overflow(op, type) else words
            text = f"-{operands[0]}" if name == "neg" else f" {SYMBOLS[name]} ".join(operands)
            return text if operands is own or type is word else f"({type})({text})"
        case "not":
            return f"!{x}" if type is ir.BOOL else f"~{x}"
        case "in_bounds":
            return " < ".join(words)
        case "wrap":
            return f"{x} < 0 ? {x} + {y} : {x}" if type.signed else x
        case "min" | "max":
            return extreme(name, x, y, type)
        case "abs":
            return f"{x} < 0 ? ({type})-{words[0]} : {x}" if type.signed else x
        case "shl" | "shr":
            return _shift(values, op, type)
        case "floordiv" | "mod":
            return _divide(values, op, type)
        case "popcount" | "clz" | "bitreverse":
            return _count_bits(prelude, name, f"({ir.UNSIGNED[type.bits]}){x}", type)
    return f"{x} {SYMBOLS[name]} {y}"


def _cannot_overflow(op: ir.Op, type: ir.Type) -> bool:
    """Range analysis gives the whole of its type to a result that may have wrapped."""
    (result,) = op.results
    if not type.signed or range_of(result) == whole(result.type):
        return False
    return all(fits(range_of(value), type) for value in (*op.args, result))


def _shift(values: Values, op: ir.Op, type: ir.Type) -> str:
    value, count = op.args
    is_left = op.name == "shl"
    x = values.get(value, unsigned(type) if is_left else type)
    shifted = f"({type})({x} {'<<' if is_left else '>>'} {values.get(count, ir.U32)})"
    low, high = range_of(count)
    if low >= 0 and high < type.bits:
        return shifted
    beyond = f"{x} >> {type.bits - 1}" if type.signed and not is_left else "0"
    return f"{values.get(count, unsigned(type))} < {type.bits} ? {shifted} : {beyond}"


def _divide(values: Values, op: ir.Op, type: ir.Type) -> str:
    (x_low, _), (y_low, y_high) = map(range_of, op.args)
    x, y = (values.get(arg, type) for arg in op.args)
    is_mod = op.name == "mod"
    symbol = "%" if is_mod else "/"
    if y_low == y_high > 0 and y_low.bit_count() == 1:
        mask = values.prelude.literal(type, y_low - 1)
        return f"{x} & {mask}" if is_mod else f"{x} >> {y_low.bit_length() - 1}"
    if x_low >= 0 and y_low >= 0:
        x, y = (values.get(arg, unsigned(type)) for arg in op.args)
        if y_low:
            return f"({type})({x} {symbol} {y})"
        return f"({type})(({y} ? {x} : 0) {symbol} ({y} | !{y}))"  # It needs no branch.
    body = f"""
        if (y == 0) return 0;
        if (y == -1) return {"0" if is_mod else f"({type})-({unsigned(type)})x"};
        {type} rest = x % y;
        bool rounded_up = rest != 0 && (rest < 0) != (y < 0);
        return {"rounded_up ? rest + y : rest" if is_mod else "x / y - rounded_up"};
    """
    helper = values.prelude.helper(type, f"{op.name}_{type}", f"{type} x, {type} y", body)
    return f"{helper}({x}, {y})"


def _count_bits(prelude: Prelude, name: str, x: str, type: ir.Type) -> str:
    word = unsigned(type)
    template = prelude.dialect.operations.get(f"{name} {word}") or _bit_reversal(prelude, word)
    text, spare = template.format(f"({word}){x}"), word.bits - type.bits
    if spare and name != "popcount":
        text += f" {'-' if name == 'clz' else '>>'} {spare}"
    return f"({type})({text})"


def _bit_reversal(prelude: Prelude, word: ir.Type) -> str:
    steps = []
    for width in (1 << n for n in range(word.bits.bit_length() - 1)):
        mask = prelude.literal(word, word.max // ((1 << width) + 1))
        steps.append(f"x = (x >> {width} & {mask}) | (x & {mask}) << {width};")
    body = "\n".join([*steps, "return x;"])
    return prelude.helper(word, f"bitreverse_{word}", f"{word} x", body) + "({})"


def _cast(values: Values, op: ir.Op) -> Typed:
    (value,), (result,), prelude = op.args, op.results, values.prelude
    source, type = value.type, result.type
    if op.name == "bitcast" and (source.is_float or type.is_float):
        return prelude.from_bits(type, prelude.bits(source, values.get(value))), type
    if type.is_pointer and not source.is_pointer:
        return f"({prelude.type(type)}){values.get(value)}", type
    if source.is_pointer:
        return values.get(value, type), type
    if not source.is_float and not type.is_float:
        return values.get(value, values.held_as(result)), values.held_as(result)
    x = values.get(value, values.held_as(value))
    if type.is_float:
        return f"({type}){x}", type
    low, high = (prelude.literal(source, float(end)) for end in (type.min, type.max + 1))
    body = f"""
        if (x >= {high}) return {prelude.literal(type, type.max)};
        if (x > {low}) return ({type})x;
        return x == x ? {prelude.literal(type, type.min)} : 0;
    """
    return f"{prelude.helper(type, f'{source}_to_{type}', f'{source} x', body)}({x})", type
