"""The way of a launch that the native fast path has not taken.

`binding.py` gives the arguments, `specialisation.py` a `Specialisation` for them, and
`execution.py` takes that to the device. The fast paths are told what came of it.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise import _native
from lanewise.runtime.checking import current_checker
from lanewise.runtime.interop import pytorch
from lanewise.runtime.launch import binding, execution, repeats
from lanewise.runtime.launch.specialisation import Specialisation, specialise
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.storage.view import DeviceView


def launch(
    variants: Variants,
    known: repeats.Repeats | None,
    launcher: _native.Launcher,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    """With None for the `known` repeats, no fast path may take a later launch like this one."""
    summary = None if kwargs else repeats.summarise(launcher, args)
    if summary and known and repeats.launch_again(known, launcher, summary):
        return

    given = binding.bind(variants.source, args, kwargs)
    passed, checker = binding.convert(variants.source, given), current_checker()
    if not checker and launcher.dispatcher._launch_untranslated(launcher, passed):
        return
    chosen = specialise(variants, launcher, passed, is_checked=bool(checker))
    executable = execution.executable_for(variants, chosen, launcher, checker)
    is_written = execution.tell_pytorch(chosen)

    if known is not None and not checker and len(args) == len(given):
        captured = _lasting_captured_words(chosen, len(passed))
        conversions = binding.native_conversions(given, passed)
        guarded = chosen.guarded
        if captured is not None and conversions is not None:
            if isinstance(executable, _native.Executable):
                launcher.dispatcher._remember(
                    launcher,
                    args,
                    executable,
                    chosen.assumptions.small_sizes,
                    chosen.assumptions.small_integers,
                    conversions,
                    _as_int64s(guarded),
                    is_written,
                    _as_int64s(captured),
                    _as_int64s(chosen.separation.numbers),
                )
            if summary and conversions == b"" and not chosen.separation.arrays:
                repeats.remember(known, launcher, summary, executable, chosen, captured)
    execution.run(executable, chosen, launcher)


def _lasting_captured_words(chosen: Specialisation, passed_count: int) -> list[Any] | None:
    """None if a later launch must look at the captured arrays again."""
    for array in (captured.array for captured in chosen.translation.captured):
        if isinstance(array, np.ndarray) and chosen.device._is_host:  # A variable of CUDA C++.
            continue
        if not isinstance(array, DeviceView) or pytorch.tensor_of(array._layout) is not None:
            return None
    return [word for argument in chosen.arguments[passed_count:] for word in argument.words]


def _as_int64s(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)
