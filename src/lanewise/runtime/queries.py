"""What a kernel needs in order to run, and its code, for each signature that it was compiled for.

A query gives a number for `signature`, or for a kernel that declares just one. Otherwise it gives
a dict of numbers by argument types.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise import ir
from lanewise.language.functions import Options
from lanewise.language.signatures import Signature, as_signature
from lanewise.language.types import Type, none
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.devices import CPU, current_device
from lanewise.runtime.launch.overloads import ByTypes, KernelOverload
from lanewise.runtime.launch.variants import Variants, guarded

_MAX_REGISTERS = 255  # Of a thread, on any of NVIDIA's GPUs.

Types = tuple[Type, ...]


def declared_bytes(variants: Variants, space: ir.Type, signature: Any) -> Any:
    """Arrays that are sized by the launch count with the most that they have had so far."""

    def most(types: Types) -> int:
        variants.translation(types, Options())
        known = list(variants.translations.items())
        return max(each.declared_bytes(space) for key, each in known if key[0] == types)

    return _numbers(variants, most, signature)


def max_threads(variants: Variants, signature: Any) -> Any:
    threads = current_device()._max_block_threads
    return _numbers(variants, lambda _: threads, signature)


def registers(variants: Variants, signature: Any) -> Any:
    from lanewise.passes.analysis.pressure import live_words
    from lanewise.passes.pipeline import optimise

    def count(types: Types) -> int:
        kernel = variants.translation(types, Options("unchecked")).kernel
        with guarded(kernel):
            return min(max(live_words(optimise(kernel, Assumptions())), 1), _MAX_REGISTERS)

    return _numbers(variants, count, signature)


def ptx(variants: Variants, signature: Any) -> Any:
    from lanewise.backends.cuda.offline import kernel_code
    from lanewise.runtime.ptx import architecture, cuda_options

    target = architecture()

    def assembly(kernel: ir.Kernel, assumptions: Assumptions) -> str:
        return kernel_code(kernel, assumptions, target, "PTX").decode()

    found = _code(variants, assembly, cuda_options(), signature)
    for types, text in (
        found.items() if signature is None else [(as_signature(signature).args, found)]
    ):
        KernelOverload(Signature(none, types), variants.source)._with_ptx(text)
    return found


def llvm(variants: Variants, signature: Any = None) -> Any:
    return _code(variants, CPU._llvm_ir, Options(), signature)


def without_a_launch(
    variants: Variants, types: Types, defaults: Options, block: Sequence[int] | None = None
) -> ir.Kernel:
    translation = variants.translation(types, defaults)
    with guarded(translation.kernel):
        return translation.without_a_launch(block)


def _code(
    variants: Variants,
    generate: Callable[[ir.Kernel, Assumptions], str],
    options: Options,
    signature: Any,
) -> Any:
    def code(types: Types) -> str:
        kernel = without_a_launch(variants, types, options)
        with guarded(kernel):
            return generate(kernel, Assumptions())

    if signature is not None:
        return code(as_signature(signature).args)
    return ByTypes({types: code(types) for types in list(variants.overloads)})


def _numbers(variants: Variants, count: Callable[[Types], int], signature: Any) -> Any:
    numbers = ByTypes({types: count(types) for types in list(variants.overloads)})
    if signature is not None:
        return numbers[as_signature(signature).args]
    return next(iter(numbers.values())) if len(variants.source.signatures) == 1 else numbers
