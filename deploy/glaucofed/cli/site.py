"""Setting up and running a site."""

import typer

commands = typer.Typer()
