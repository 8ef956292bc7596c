"""`lanewise profile`."""

from __future__ import annotations

import atexit
import importlib.util
import os
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from lanewise.profiler import Profile


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with `python -m`.")
@click.option(
    "--html",
    "page",
    type=click.Path(dir_okay=False, writable=True, resolve_path=True, path_type=Path),
    help="Also write the profile as one page, with a timeline.",
)
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def profile(is_module: bool, page: Path | None, program: str, arguments: tuple[str, ...]) -> None:
    """Run a program on the CPU, and say which kernels and lines take its time.

    It may be any that `lanewise run` takes. What follows PROGRAM are its own arguments.
    """
    from lanewise import compat, profiler
    from lanewise.stand_ins import entry, importer

    if not is_module and not os.path.exists(program):
        raise click.BadParameter(f"there is no file {program!r}", param_hint="PROGRAM")
    if page and not (page.parent.is_dir() and os.access(page.parent, os.W_OK)):
        raise click.BadParameter(f"cannot write in {str(page.parent)!r}", param_hint="--html")
    if page and page == Path(program).resolve():
        raise click.BadParameter("that would overwrite the program", param_hint="--html")
    if page is None and any(each.partition("=")[0] == "--html" for each in arguments):
        click.echo(f"--html goes to {program}. For a page, put it before that name.", err=True)
    os.environ["LANEWISE_DEVICE"] = "cpu"
    try:
        entry.prepare(())
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    compat.install()
    importer.install()
    sys.argv = [program, *arguments]
    sys.path.insert(0, os.getcwd() if is_module else str(Path(program).resolve().parent))
    if is_module and not importlib.util.find_spec(program.partition(".")[0]):
        raise click.BadParameter(f"there is no module {program!r}", param_hint="PROGRAM")

    taken = profiler.profile().__enter__()
    taken._title = f"Profile of {program}"
    # By then the program's threads have ended, however it has ended itself.
    atexit.register(_report, taken, page, os.getpid())
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(program), run_name="__main__")
    except (EOFError, OSError, KeyboardInterrupt) as error:  # Click would take them for its own.
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _report(taken: Profile, page: Path | None, process: int) -> None:
    if os.getpid() != process:  # A forked child.
        return
    taken.__exit__()
    try:
        if page:
            taken.write_html(page)
    except OSError as error:
        click.echo(f"{taken}\nError: cannot write {str(page)!r}: {error.strerror}", err=True)
        sys.stdout.flush()
        os._exit(1)  # Nothing else sets the status this late.
    click.echo(f"\n{taken}")
