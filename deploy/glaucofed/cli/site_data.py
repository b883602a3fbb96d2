"""A site's data: import and erasure."""

import typer

commands = typer.Typer()
