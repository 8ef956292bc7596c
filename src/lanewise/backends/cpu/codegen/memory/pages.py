"""Asks the system whether an address is mapped, for a pointer that belongs to no known array."""

from __future__ import annotations

import mmap

from lanewise import ir
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.llvm.assembler import Reg, i64

# An asynchronous `msync` does nothing but fail for a page that is not mapped. Pages that have
# passed are remembered, by their last address, so that the system is asked once for each.
_IS_MAPPED = f"""
declare i32 @msync(ptr, i64, i32)
@mapped.pages = internal global [4096 x i64] zeroinitializer
define internal i32 @is.mapped(i64 %address) {{
  %last = or i64 %address, {mmap.PAGESIZE - 1}
  %page = udiv i64 %address, {mmap.PAGESIZE}
  %slot = and i64 %page, 4095
  %entry = getelementptr i64, ptr @mapped.pages, i64 %slot
  %known = load atomic i64, ptr %entry unordered, align 8
  %is.known = icmp eq i64 %known, %last
  br i1 %is.known, label %yes, label %ask
ask:
  %start = mul i64 %page, {mmap.PAGESIZE}
  %pointer = inttoptr i64 %start to ptr
  %status = call i32 @msync(ptr %pointer, i64 1, i32 1)
  %is.mapped = icmp eq i32 %status, 0
  br i1 %is.mapped, label %note, label %no
note:
  store atomic i64 %last, ptr %entry unordered, align 8
  br label %yes
yes:
  ret i32 1
no:
  ret i32 0
}}"""


def is_mapped(gang: Gang, op: ir.Op) -> Reg | None:
    a, address = gang.a, gang.values.scalar_or_vector(op.args[0])
    a.module.declarations["msync"] = _IS_MAPPED

    def step(lane: Reg, address: Reg) -> Reg:
        return a.value("i32", 0, f"call i32 @is.mapped({a.resize(address, 64, True)})")

    found = gang.each_lane([address], step) if address.lanes else step(i64(0), address)
    return found and a.compare("ne", found, 0)
