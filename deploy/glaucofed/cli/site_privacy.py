"""What has left a site, and what can."""

import typer

commands = typer.Typer()
