"""The processors that a library holds code for."""

from __future__ import annotations

from lanewise.backends.cpu.target import Target, host

LEVELS = 3  # Baseline, AVX2 and AVX-512: `lw_level` in c/runtime.h.

_AVX2 = "+sse4.1,+sse4.2,+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt,+movbe"
_X86_64 = {
    "x86-64": "+sse2",
    "x86-64-v3": _AVX2,
    "x86-64-v4": _AVX2 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl",
}
_ALIASES = {"sse2": "x86-64", "avx2": "x86-64-v3", "avx512": "x86-64-v4", "avx-512": "x86-64-v4"}
_GPU_PREFIXES = ("cuda", "gpu", "opencl", "sm-", "nvptx", "rocm", "gfx")


def refuse_gpu(given: object) -> None:
    if str(given).strip().lower().replace("_", "-").startswith(_GPU_PREFIXES):
        raise ValueError(f"lanewise exports only CPU code, so it cannot export for {given}")


def choose(cpu: str) -> dict[int, Target]:
    """The target for each level that the library is to have, lowest first."""
    refuse_gpu(cpu)
    name = str(cpu).strip().lower().replace("_", "-")
    name = _ALIASES.get(name, name)
    here = host()
    if here.triple.startswith("x86_64"):
        named = {key: Target(here.triple, key, features) for key, features in _X86_64.items()}
    else:
        named = {"generic": Target(here.triple, "generic", "+neon")}
    levels = dict(enumerate(named.values()))
    if name == "portable":
        return levels
    if name == "native":
        features = set(here.features.split(","))
        return {max(n for n in levels if features >= set(levels[n].features.split(","))): here}
    if name not in named:
        raise ValueError(f"cpu must be one of portable, native, {', '.join(named)}, not {cpu!r}")
    return {list(named).index(name): named[name]}
