"""`lanewise explain`."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lanewise import ir
from lanewise.backends.cpu.device import CpuDevice, CpuExecutable
from lanewise.runtime.devices import use_device

if TYPE_CHECKING:
    from lanewise.passes.assumptions import Assumptions


class _ExplainingCpu(CpuDevice):
    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> CpuExecutable:
        from lanewise.backends.cpu.explain import explain

        click.echo(f"{explain(kernel, assumptions)}\n")
        return super()._compile(kernel, assumptions, cache)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def explain(script: str, arguments: tuple[str, ...]) -> None:
    """Run a script on the CPU, and say what slows each kernel that it launches."""
    from lanewise import compat

    before = sys.argv, sys.path
    sys.argv, sys.path = [script, *arguments], [str(Path(script).resolve().parent), *sys.path]
    compat.install()
    try:
        with use_device(_ExplainingCpu()):
            runpy.run_path(script, run_name="__main__")
    finally:
        sys.argv, sys.path = before
