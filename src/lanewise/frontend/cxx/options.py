"""The options of NVRTC and nvcc, as those of Clang. No other option reaches Clang."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_LONG_NAMES = {
    "define-macro": "D",
    "undefine-macro": "U",
    "include-path": "I",
    "isystem": "I",
    "system-include": "I",
    "pre-include": "include",
    "gpu-architecture": "arch",
    "device-as-default-execution-space": "default-device",
    "use-fast-math": "use_fast_math",
    "disable-warnings": "w",
}
# These tune NVIDIA's compiler, or allow what is allowed here anyway.
_IGNORED = frozenset(
    "G g lineinfo generate-line-info device-debug dc device-c dw device-w dlto dlink-time-opt ewp "
    "extensible-whole-program extra-device-vectorization restrict expt-relaxed-constexpr "
    "expt-extended-lambda extended-lambda device-int128 minimal m64 Wall Wextra no-cache "
    "Wno-deprecated-gpu-targets no-source-include modify-stack-limit pch O0 O1 O2 O3 "
    "no-display-error-number display-error-number".split()
)
_IGNORED_WITH_VALUE = frozenset(
    "ftz prec-div prec-sqrt maxrregcount rdc relocatable-device-code dopt Xptxas ptxas-options "
    "Xcompiler compiler-options Xcudafe diag-suppress diag-warn diag-error gencode generate-code "
    "code gpu-code builtin-move-forward builtin-initializer-list split-compile optimize O "
    "default-stream Werror".split()
)
_WITH_VALUE = _IGNORED_WITH_VALUE | {"D", "U", "I", "include", "std", "arch", "fmad"}
_FLAGS = _IGNORED | {"w", "use_fast_math", "default-device"}
_STANDARDS = ("c++03", "c++11", "c++14", "c++17", "c++20")


@dataclass
class CompilerOptions:
    """`preprocessor` has the macros, folders and forced includes, in their order."""

    preprocessor: list[tuple[str, str]] = field(default_factory=list)
    standard: str = "c++17"
    architecture: int = 80  # Only for `__CUDA_ARCH__`.
    fastmath: bool = False
    fma: bool = True
    warns: bool = True
    is_device_by_default: bool = False

    def for_nvrtc(self) -> list[str]:
        """Without the architecture, which is the GPU's."""
        flags = [f"--std={self.standard}", f"--fmad={str(self.fma).lower()}"]
        for name, value in self.preprocessor:
            flags.append(f"--pre-include={value}" if name == "include" else f"-{name}{value}")
        flags += ["--use_fast_math"] * self.fastmath
        return flags + ["-default-device"] * self.is_device_by_default


def parse(options: str | Iterable[str]) -> CompilerOptions:
    parsed = CompilerOptions()
    for name, value in _named([options] if isinstance(options, str) else options):
        if name in ("D", "U"):
            parsed.preprocessor.append((name, value))
        elif name in ("I", "include"):
            is_path = name == "I" or os.path.exists(value)  # Else the include folders have it.
            parsed.preprocessor.append((name, os.path.abspath(value) if is_path else value))
        elif name == "std":
            if value.lower() not in _STANDARDS:
                raise ValueError(f"-std must be one of {', '.join(_STANDARDS)}, not {value!r}")
            parsed.standard = max(value.lower(), "c++11")  # Our headers need that much.
        elif name == "arch" and (number := re.fullmatch(r"(?:sm|compute)_(\d+)[af]?", value)):
            parsed.architecture = int(number[1])
        elif name == "fmad":
            if value.lower() not in ("true", "false", "1", "0"):
                raise ValueError(f"--fmad must be true or false, not {value!r}")
            parsed.fma = value.lower() in ("true", "1")
        parsed.fastmath |= name == "use_fast_math"
        parsed.is_device_by_default |= name == "default-device"
        parsed.warns &= name != "w"
    return parsed


def _named(options: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each option's short name and its value, which may be joined to it or be the next item."""
    remaining = iter(options)
    for option in remaining:
        if not isinstance(option, str):
            raise TypeError(f"a compiler option must be a string, not {option!r}")
        if not (text := option.strip()):
            continue
        match = re.fullmatch(r"-([DUI])[=\s]*(.*)|--?([\w-]+)[=\s]*(.*)", text, re.DOTALL)
        name, value = (match[1] or match[3], match[2] or match[4] or "") if match else ("", "")
        name = _LONG_NAMES.get(name, name)
        if name in _WITH_VALUE:
            if not (value := value or os.fspath(next(remaining, ""))):
                raise ValueError(f"the compiler option {option!r} needs a value")
            if name != "D" and len(value) > 1 and value[0] == value[-1] == '"':
                value = value[1:-1]
        elif name not in _FLAGS or (value.startswith("-") and name in _FLAGS):
            raise ValueError(f"{option!r} is not a compiler option that lanewise knows")
        yield name, value
