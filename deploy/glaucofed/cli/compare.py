"""The study of which biomarker sets diagnose best."""

import typer

commands = typer.Typer()
