"""A site's devices: adding, revoking and listing them."""

import typer

commands = typer.Typer()
