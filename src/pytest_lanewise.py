"""`pytest --lanewise`. pytest always loads this, so it lies outside the package and is inert."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--lanewise",
        action="store_true",
        help="run numba.cuda and numba_dpex code on lanewise, with or without a GPU",
    )
    parser.addoption(
        "--lanewise-sanitize",
        action="store_true",
        help="as --lanewise, and fail a launch that has a race or a barrier bug",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import numba.cuda, so this cannot wait for `pytest_configure`."""
    options = early_config.known_args_namespace
    if options.lanewise_sanitize:
        from lanewise import environment

        environment.require_sanitize()
    if options.lanewise or options.lanewise_sanitize:
        from lanewise.compat import importer

        importer.install()
        importer.install_in_children()


def pytest_report_header(config: pytest.Config) -> str | None:
    is_checked = config.getoption("lanewise_sanitize")
    if not (is_checked or config.getoption("lanewise")):
        return None
    import lanewise

    device = lanewise.current_device()
    where = f"on {device}" + " under the sanitizer" * is_checked
    return f"lanewise {lanewise.__version__} runs numba.cuda {where}: {device.name}"
