"""Vessel masks and their measures."""

import typer

commands = typer.Typer()
