"""`lanewise run`."""

from __future__ import annotations

import os
import sys

import click

from lanewise import environment, system
from lanewise.runtime.devices import as_device
from lanewise.stand_ins.entry import prepare


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with `python -m`.")
@click.option(
    "--bounds",
    type=click.Choice(environment.BOUNDS_MODES, case_sensitive=False),
    help="What an index out of bounds does, in kernels that do not say.",
)
@click.option("--device", help="Where kernels run, such as cpu or cuda:0.")
@click.option("--sanitize", is_flag=True, help="Check each launch for races and barrier bugs.")
@click.option("--sanitize-nans", is_flag=True, help="As --sanitize, and find where a NaN is made.")
@click.option(
    "--no-stand-in",
    "turned_off",
    multiple=True,
    metavar="NAME",
    help="Leave cupy, torch, dpnp or all as they are, even without a GPU.",
)
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    is_module: bool,
    bounds: str | None,
    device: str | None,
    sanitize: bool,
    sanitize_nans: bool,
    turned_off: tuple[str, ...],
    program: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a GPU program, and the Pythons that it starts, on lanewise.

    It may use numba.cuda or numba_dpex. Without a GPU, the CPU also stands in for CuPy, PyTorch's
    "cuda" and dpnp.
    """
    if not is_module and program != "-" and not os.path.exists(program):
        raise click.BadParameter(f"there is no file {program!r}", param_hint="PROGRAM")
    if bounds:
        os.environ["LANEWISE_BOUNDS"] = bounds
    if sanitize or sanitize_nans:
        environment.require_sanitize(sanitize_nans)
    if device:
        try:
            os.environ["LANEWISE_DEVICE"] = str(as_device(device))
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--device") from None
    try:
        prepare(turned_off)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    # Becoming `python` keeps sys.argv, sys.path, tracebacks, signals and the exit status its own.
    system.become([sys.executable, "-m" if is_module else "--", program, *arguments])
