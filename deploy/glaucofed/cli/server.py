"""The operator's commands."""

import typer

commands = typer.Typer()
