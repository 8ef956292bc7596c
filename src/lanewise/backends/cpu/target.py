"""The processor that code is generated for."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from lanewise import system


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""  # As LLVM lists them: "+avx2,-avx512f".

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    def without(self, *prefixes: str) -> Target:
        """The same processor, less the features whose names start so."""
        listed = self.features.split(",")
        features = (f"-{f[1:]}" if f[1:].startswith(prefixes) else f for f in listed)
        return self._replace(features=",".join(features))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def has_mask_registers(self) -> bool:
        return self.has("avx512bw")

    @property
    def register_lanes(self) -> int:
        """The float32 values in one vector register."""
        return 16 if self.has_mask_registers else 8 if self.has("avx2") else 4

    def has_masked_load(self, item_size: int) -> bool:
        return self.has_mask_registers or (self.has("avx2") and item_size >= 4)

    def has_masked_store(self, item_size: int) -> bool:
        """One that beats storing lanes singly."""
        return self.has_masked_load(item_size) and not (self.masks_stores_slowly and item_size == 8)

    @property
    def masks_stores_slowly(self) -> bool:
        """AMD's processors before AVX-512 take 17 cycles a register."""
        return self.cpu.startswith("znver") and not self.has_mask_registers

    @property
    def description(self) -> str:
        if self.triple.startswith(("aarch64", "arm64")):
            return "NEON"
        return {16: "AVX-512", 8: "AVX2", 4: "SSE"}[self.register_lanes]


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    triple = llvm.get_process_triple() + system.TRIPLE_SUFFIX
    return Target(triple, llvm.get_host_cpu_name(), features)
