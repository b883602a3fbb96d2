"""A site's answers about its own patients."""

import typer

commands = typer.Typer()
