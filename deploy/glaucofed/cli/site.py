"""Setting up and running a site."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]


@commands.command()
def init(folder: Folder, name: Annotated[str | None, typer.Option(help="Default: the folder's name.")] = None) -> None:
    """Create a site. It needs no server."""
    import re

    from glaucofed_clients.site import Site

    site = Site.create(
        folder, name or re.sub(r"[^A-Za-z0-9_-]+", "-", folder.resolve().name).strip("-_")[:64] or "site"
    )
    print(f"Created site '{site.name}' in {folder}. Next: glaucofed site import {folder} FILE")
