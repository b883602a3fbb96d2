"""Simulated instruments."""

import typer

commands = typer.Typer()
