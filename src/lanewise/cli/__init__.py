"""The `lanewise` command. Each subcommand has a module of its own."""

import click

from lanewise import __version__, environment
from lanewise.cli.cache import cache
from lanewise.cli.demo import demo
from lanewise.cli.devices import devices
from lanewise.cli.explain import explain
from lanewise.cli.export import export
from lanewise.cli.profile import profile
from lanewise.cli.run import run
from lanewise.passes import driver


@click.group(
    commands=[cache, demo, devices, explain, export, profile, run],
    context_settings={"max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """GPU-style kernels at native speed on any CPU."""
    try:
        environment.check()
        driver.settings()
    except ValueError as error:
        raise click.ClickException(str(error)) from None
