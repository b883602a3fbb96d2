"""The researcher's commands: demo, simulate and predict."""

import typer

commands = typer.Typer()
