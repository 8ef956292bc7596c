"""`pytest --lanewise`. pytest always loads this, so it lies outside the package and is inert."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--lanewise",
        action="store_true",
        help="run numba.cuda and numba_dpex code on lanewise, with or without a GPU",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import numba.cuda, so this cannot wait for `pytest_configure`."""
    if early_config.known_args_namespace.lanewise:
        from lanewise.compat import importer

        importer.install()
        importer.install_in_children()


def pytest_report_header(config: pytest.Config) -> str | None:
    if not config.getoption("lanewise"):
        return None
    import lanewise

    device = lanewise.current_device()
    return f"lanewise {lanewise.__version__} runs numba.cuda on {device}: {device.name}"
