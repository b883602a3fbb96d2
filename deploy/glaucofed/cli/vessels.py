"""Vessel masks and their measures."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

commands = typer.Typer()


@commands.command()
def vessels(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Fundus photos and OCTA images.")],
    out: Annotated[Path, typer.Option(help="The folder for a STEM.png mask of each image, and measures.csv.")],
    model: Annotated[
        Path | None, typer.Option(metavar="MODEL_DIR", help="A trained unet. Without one, a ridge filter is used.")
    ] = None,
    kind: Annotated[
        Literal["photo", "angiogram"] | None, typer.Option(help="What the images are. By default each is recognised.")
    ] = None,
) -> None:
    """Find the vessels in fundus photos and angiograms, and measure them."""
    from glaucofed.cli.display import progress
    from glaucofed.vessels import TABLE, write_results

    with progress():
        rows = write_results(images, out, model, kind)
    unmeasured = [row for row in rows if "density" not in row]
    for row in unmeasured:
        print(f"{row['image']}: {row['note']}", file=sys.stderr)
    print(f"Measured {len(images) - len(unmeasured)} of {len(images)} images: {out / TABLE}")
