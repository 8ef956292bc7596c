"""A launch's second step: its arguments choose the device, the IR and what the code may assume."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import _native, ir
from lanewise.backends.device import Device
from lanewise.errors import LaunchError
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.devices import CPU, current_device
from lanewise.runtime.launch import captures, smallness
from lanewise.runtime.launch.arguments import Argument, leaves_of
from lanewise.runtime.launch.separation import Separation, separation_of
from lanewise.runtime.launch.translation import Translation, launch_values
from lanewise.runtime.launch.variants import Variants, default_options, guarded


class Specialisation(NamedTuple):
    device: Device
    translation: Translation
    kernel: ir.Kernel  # The translation's, with the sizes that this launch gives its arrays.
    assumptions: Assumptions
    arguments: list[Argument]  # Those that were passed, then the arrays that the kernel captures.
    leaves: list[Argument]  # The same, with tuples taken apart.
    separation: Separation
    guarded: tuple[int, ...]  # The positions of the launch's values that the kernel was made for.


def specialise(
    variants: Variants,
    launcher: _native.Launcher,
    passed: list[Argument],
    forced_device: Device | None = None,
    is_checked: bool = False,
) -> Specialisation:
    arguments, leaves = passed, leaves_of(passed)
    types = tuple(argument.type for argument in passed)
    for _ in range(2):  # A captured array may choose another device, with other defaults.
        device = forced_device or device_of(leaves)
        options = default_options(device)
        if is_checked:
            options = default_options(CPU)._replace(checks_indices=True)
        translation = variants.translation(types, options)
        if not translation.captured:
            break
        arguments = [*passed, *map(captures.as_argument, translation.captured)]
        leaves = leaves_of(arguments)
    kernel, assumptions = translation.kernel, _assume(leaves, launcher)
    is_plain = device._is_host and not is_checked
    separation = separation_of(translation, leaves) if is_plain else Separation()
    assumptions = assumptions._replace(separate_arrays=separation.holds)
    if translation.late_shapes:
        values = launch_values(launcher, [word for each in passed for word in each.words])
        room = device._max_shared_bytes - launcher.sharedmem
        with guarded(kernel):
            # The sanitizer's reports give positions in the declared shapes.
            kernel = translation.sized(values, None if is_checked else room)
            if translation.serves_any_block(kernel):
                assumptions = assumptions._replace(block=None)
    read = translation.guarded
    if is_plain:
        kernel, layout = variants.layouts(kernel).choose(leaves_of(passed), launcher.blockdim)
        read += tuple(len(launch_values(launcher, ())) + position for position, _ in layout)
    return Specialisation(
        device, translation, kernel, assumptions, arguments, leaves, separation, read
    )


def device_of(leaves: list[Argument]) -> Device:
    found = {str(leaf.device): leaf.device for leaf in leaves if leaf.device}
    if len(found) > 1:
        devices = " and ".join(found)
        raise LaunchError(f"the arrays of one launch are on different devices: {devices}")
    return next(iter(found.values()), None) or current_device()


def _assume(leaves: list[Argument], launcher: _native.Launcher) -> Assumptions:
    is_small = smallness.is_small_launch(launcher.griddim, launcher.blockdim)
    return Assumptions(
        launcher.blockdim,
        small_sizes=is_small and all(map(smallness.has_small_size, leaves)),
        small_integers=all(map(smallness.has_small_integers, leaves)),
    )
