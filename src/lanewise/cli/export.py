"""`lanewise export`."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

import click

import lanewise as lw
from lanewise import system
from lanewise.export.entries import Entry


@click.command()
@click.argument("module", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The library to write, with its header beside it.  [default: libMODULE.so]",
)
@click.option("--entry", "wanted", multiple=True, help="Export only this entry. May be repeated.")
@click.option(
    "--cpu",
    default="portable",
    show_default=True,
    help="Or build for one processor: native, x86-64, x86-64-v3 or x86-64-v4.",
)
@click.option("--device", default="cpu", show_default=True, help="Only the CPU is supported.")
def export(
    module: Path, output: Path | None, wanted: tuple[str, ...], cpu: str, device: str
) -> None:
    """Build a shared library from the @lw.entry functions of a Python file."""
    try:
        system.require_linux("export")
    except system.NotOnThisSystem as error:
        raise click.ClickException(str(error)) from None
    sys.path.insert(0, str(module.resolve().parent))  # As `python MODULE` would.
    try:
        found = runpy.run_path(str(module), run_name=module.stem).values()
    except lw.CompileError as error:
        raise click.ClickException(str(error)) from None
    entries = list(dict.fromkeys(thing for thing in found if isinstance(thing, Entry)))
    if not entries:
        raise click.ClickException(f"{module} has no function with @lw.entry")
    if wanted:
        asked, names = {name.strip() for name in wanted}, [entry.name for entry in entries]
        if missing := sorted(asked.difference(names)):
            raise click.ClickException(
                f"{module} has no entry named {', '.join(missing)}; it has {', '.join(names)}"
            )
        entries = [entry for entry in entries if entry.name in asked]
    library = output or Path(f"lib{module.stem}.so")
    try:
        lw.export(library, entries, cpu=cpu, device=device)
    except (lw.CompileError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"wrote {library} and its header: {', '.join(entry.name for entry in entries)}")
