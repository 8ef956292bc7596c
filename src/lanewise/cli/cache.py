"""`lanewise cache`."""

import click

from lanewise.backends import cache as store


@click.command()
@click.argument(
    "action", type=click.Choice(["show", "clear"], case_sensitive=False), default="show"
)
def cache(action: str) -> None:
    """Show or clear the cache of compiled kernels."""
    if action == "clear":
        click.echo(f"removed {store.clear()} kernels from {store.folder()}")
        return
    sizes = list(store.sizes(store.entries()).values())
    used = f"{sum(sizes) / 2**20:.1f} of at most {store.MAX_BYTES >> 20} MiB"
    click.echo(f"{store.folder()}: {len(sizes)} kernels, {used}")
