"""`pytest --lanewise`. pytest always loads this, so it lies outside the package and is inert."""

import os

import pytest

_STAND_INS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--lanewise",
        action="store_true",
        help="run numba.cuda and numba_dpex code on lanewise; without a GPU, also CuPy, "
        'PyTorch\'s "cuda" and dpnp',
    )
    parser.addoption(
        "--lanewise-no-stand-in",
        action="append",
        default=[],
        metavar="NAME",
        help="leave cupy, torch, dpnp or all as they are",
    )
    parser.addoption(
        "--lanewise-sanitize",
        action="store_true",
        help="as --lanewise, and fail a launch that has a race or a barrier bug",
    )
    parser.addoption(
        "--lanewise-sanitize-nans",
        action="store_true",
        help="as --lanewise-sanitize, and fail a launch that makes a NaN or an infinity",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import numba.cuda, so this cannot wait for `pytest_configure`."""
    options = early_config.known_args_namespace
    if getattr(options, "usepdb", False):  # `-p no:debugging` takes the option away.
        os.environ.setdefault("LANEWISE_POST_MORTEM", "1")
    is_checked = options.lanewise_sanitize or options.lanewise_sanitize_nans
    if is_checked:
        from lanewise import environment

        environment.require_sanitize(options.lanewise_sanitize_nans)
    if options.lanewise or is_checked:
        from lanewise import compat
        from lanewise.stand_ins import entry, importer

        try:
            early_config.stash[_STAND_INS] = entry.prepare(options.lanewise_no_stand_in)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
        os.environ[importer.ANNOUNCED] = "1"  # The report does that; a test's output is captured.
        compat.install()
        importer.install()


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """`-q` hides the header, but a reader of the log must still learn that no GPU was used."""
    config = session.config
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if (names := config.stash.get(_STAND_INS, None)) and reporter:
        from lanewise.stand_ins.importer import announcement

        reporter.write_line(announcement(names))


def pytest_report_header(config: pytest.Config) -> str | None:
    is_checked = config.getoption("lanewise_sanitize") or config.getoption("lanewise_sanitize_nans")
    if not (is_checked or config.getoption("lanewise")):
        return None
    import lanewise

    device = lanewise.current_device()
    where = f"on {device}" + " under the sanitizer" * is_checked
    return f"lanewise {lanewise.__version__} runs numba.cuda {where}: {device.name}"
