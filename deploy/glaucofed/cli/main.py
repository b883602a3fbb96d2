"""The `glaucofed` command."""

import gc
import sys

import typer

from glaucofed.cli import (
    compare,
    devices,
    research,
    server,
    site,
    site_clinic,
    site_data,
    site_devices,
    site_privacy,
    vessels,
)
from glaucofed_common.errors import Failure, InputError

hospital = typer.Typer(help="A hospital's commands.", no_args_is_help=True)
for module in site, site_data, site_devices, site_clinic, site_privacy:
    hospital.add_typer(module.commands)

app = typer.Typer(
    help="Federated learning for glaucoma. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    suggest_commands=False,
    pretty_exceptions_enable=False,
)
for module in research, compare, vessels, devices:
    app.add_typer(module.commands)
app.add_typer(server.commands, name="server", help="The operator's commands.", no_args_is_help=True)
app.add_typer(hospital, name="site")


def main() -> None:
    """Exit with 0 when done, 1 when the work failed and 2 when the input was wrong."""
    try:
        app()
    except (Failure, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # a last collection over all of torch and pandas would take half a second
