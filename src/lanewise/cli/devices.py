"""`lanewise devices`."""

import click

from lanewise.backends.device import Device
from lanewise.runtime.devices import KINDS, current_device, survey


@click.command()
def devices() -> None:
    """List the devices, and why any is unavailable. A * marks the current one."""
    current, problem = None, None
    try:
        current = current_device()
    except ValueError as error:
        problem = error
    for kind in KINDS:
        for name, found in survey(kind).items():
            text = found.name if isinstance(found, Device) else f"unavailable: {found}"
            click.echo(f"{'*' if found is current else ' '} {name:<9} {text}")
    if problem:
        raise click.ClickException(f"LANEWISE_DEVICE: {problem}")
