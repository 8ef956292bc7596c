"""Atomics on float16 and bfloat16, as a loop that swaps the 32-bit word around the half."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.c_family.prelude import Prelude

# When the operand `y` replaces the element `x`.
_REPLACES = {
    "min": "y < x",
    "max": "y > x",
    "nanmin": "y < x || x != x",
    "nanmax": "y > x || x != x",
}


def _widen(prelude: Prelude, format: str) -> str:
    if format == "bfloat16":
        body = f"return {prelude.from_bits(ir.F32, 'half_bits << 16')};"
    else:
        body = f"""
            u32 size = half_bits & 0x7fffu;
            u32 wide = (size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u);
            if (size < 0x400u) wide = {prelude.bits(ir.F32, "(f32)size / 16777216.0f")};
            return {prelude.from_bits(ir.F32, "wide | (half_bits & 0x8000u) << 16")};
        """
    return prelude.helper(ir.F32, f"from_{format}", "u32 half_bits", body)


def narrow_helper(prelude: Prelude, format: str) -> str:
    """Rounds to nearest, with ties to even."""
    if format == "bfloat16":
        body = f"""
            u32 wide = {prelude.bits(ir.F32, "x")};
            return x != x ? 0x7fc0u : (wide + 0x7fffu + (wide >> 16 & 1u)) >> 16;
        """
    else:
        # The last place of 0.5 is float16's smallest step, so adding it makes the hardware round.
        subnormal = prelude.bits(ir.F32, f"{prelude.from_bits(ir.F32, 'size')} + 0.5f")
        body = f"""
            u32 wide = {prelude.bits(ir.F32, "x")}, size = wide & 0x7fffffffu;
            u32 narrow = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;
            if (size < 0x38800000u) narrow = {subnormal} - 0x3f000000u;
            if (narrow > 0x7c00u) narrow = x != x ? 0x7e00u : 0x7c00u;
            return narrow | (wide >> 16 & 0x8000u);
        """
    return prelude.helper(ir.U32, f"to_{format}", "f32 x", body)


def _new_half(prelude: Prelude, update: ir.Update) -> str:
    """Statements that compute `result` from `old` and `operand`."""
    kind, format, _ = update
    if format is None:
        return f"u32 result = {'old == operand ? desired : old' if kind == 'cas' else 'operand'};"
    widen = _widen(prelude, format)
    if kind in _REPLACES:
        result = f"{_REPLACES[kind]} ? operand : old"
    else:
        result = f"{narrow_helper(prelude, format)}(x {'+' if kind == 'add' else '-'} y)"
    return f"f32 x = {widen}(old), y = {widen}(operand); u32 result = {result};"


def half_atomic(
    prelude: Prelude, update: ir.Update, space: ir.Type, swap: str, address: str, *operands: str
) -> str:
    """An expression that gives the old bits. `swap` exchanges `seen` for `updated` at `word`."""
    qualifier = prelude.dialect.spaces[space]
    body = f"""
        u32 place = (u32)((u64)at & 2u), shift = 8 * place;
        {qualifier}u8* word = at - place;
        u32 seen = *(volatile {qualifier}u32*)word;
        for (;;) {{
          u32 old = seen >> shift & 0xffffu;
          {_new_half(prelude, update)}
          u32 updated = seen ^ (old ^ result) << shift;
          u32 found = {swap};
          if (found == seen) return (u16)old;
          seen = found;
        }}
    """
    name = f"atomic_{'_'.join(filter(None, update))}_{space}"
    parameters = f"{qualifier}u8* at, u16 operand" + ", u16 desired" * (update.kind == "cas")
    return f"{prelude.helper(ir.U16, name, parameters, body)}({address}, {', '.join(operands)})"
