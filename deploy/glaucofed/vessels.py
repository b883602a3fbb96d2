"""Image files in; a folder of vessel masks and a table of their measures out."""

import io
import zlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from glaucofed_clients.images import decode_image
from glaucofed_clients.nodes.vessel.analysis import analyse, in_parallel
from glaucofed_clients.nodes.vessel.measures import MEASURES
from glaucofed_clients.nodes.vessel.segment import Segmenter
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.files import csv_text, write_file
from glaucofed_common.messages import Array
from glaucofed_common.modelfolder import load_model
from glaucofed_common.settings.unet import IMAGE_KINDS, ImageKind

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE = "measures.csv"
COLUMNS = ("image", "mask", "kind", "method", *MEASURES, "note")
MARK = "Software", "glaucofed vessels"  # in each mask's PNG text, so that only our own files are ever replaced


def segment_files(
    images: Sequence[str | Path], out: str | Path, model: str | Path | None = None, kind: ImageKind | None = None
) -> "DataFrame":
    """Write each image's mask and `measures.csv` into `out`, and return that table: a row per image, in order.

    An image that cannot be read or assessed has a row without measures, whose `note` says why.
    """
    from pandas import DataFrame  # importing it takes as long as measuring several photos, so the command does without

    return DataFrame(write_results(images, out, model, kind), columns=COLUMNS)


def write_results(
    images: Sequence[str | Path], out: str | Path, model: str | Path | None, kind: ImageKind | None
) -> list[dict[str, object]]:
    """As `segment_files`, but gives plain rows, each with only the `COLUMNS` that its image has."""
    if kind and kind not in IMAGE_KINDS:
        raise InputError(f"kind: '{kind}' is not known; {suggest(kind, IMAGE_KINDS)}")
    paths, out = [Path(image) for image in images], Path(out)
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path}: {'is a folder; name the images in it' if path.is_dir() else 'no such file'}")
        if str(path).encode(errors="replace").decode() != str(path):
            raise InputError(f"{path}: the name is not UTF-8, so the table cannot hold it; rename the file")
    names = _mask_names(paths)
    _check_free(out, names, paths)
    trained = load_model(Path(model)) if model else None
    segmenter = Segmenter.of(trained)
    unet = "unet (trained on synthetic data)" if trained and trained.card.synthetic else "unet"

    def row_of(path: Path, name: str) -> dict[str, object]:
        try:
            found = analyse(decode_image(path), segmenter, kind)
        except InputError as reason:
            return {"image": str(path), "note": f"cannot assess: {reason}"}
        write_file(out / name, _png(found.mask()), durable=False)
        method = unet if found.view.kind in segmenter.kinds else "ridge filter"
        values = {measure: round(value, 4) for measure, value in found.measures.items()}
        return dict(image=str(path), mask=name, kind=found.view.kind, method=method, note=found.note, **values)

    rows = in_parallel(row_of, paths, names)
    if not any("mask" in row for row in rows):
        raise InputError("\n".join(str(row["note"]) for row in rows) or "name at least one image")
    write_file(out / TABLE, csv_text(COLUMNS, ([row.get(column) for column in COLUMNS] for row in rows)))
    return rows


def _mask_names(paths: list[Path]) -> list[str]:
    """STEM.png. Later images with the same stem, in any case, get STEM-2.png and so on."""
    stems, taken = {path.stem.casefold() for path in paths}, set()
    names = []
    for path in paths:
        stem = path.stem
        if stem.casefold() in taken:
            numbered = (f"{path.stem}-{number}" for number in count(2))
            stem = next(option for option in numbered if option.casefold() not in stems)
            stems.add(stem.casefold())
        taken.add(stem.casefold())
        names.append(f"{stem}.png")
    return names


def _check_free(out: Path, names: list[str], inputs: list[Path]) -> None:
    if out.is_file():
        raise InputError(f"--out: {out} is a file; name a folder")
    sources, table = {path.resolve() for path in inputs}, out / TABLE
    foreign = [
        mask for name in names if (mask := out / name).exists() and (mask.resolve() in sources or not _ours(mask))
    ]
    if table.exists() and not table.read_bytes().startswith(",".join(COLUMNS[:4]).encode()):
        foreign.append(table)
    if foreign:
        raise InputError(f"--out: {foreign[0]} would be overwritten, and is no earlier result; name another folder")


def _ours(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return MARK in image.info.items()
    except OSError:
        return False


def _png(mask: Array) -> bytes:
    content, text = io.BytesIO(), PngInfo()
    text.add_text(*MARK)
    Image.fromarray(mask * np.uint8(255)).save(content, "PNG", pnginfo=text, compress_type=zlib.Z_RLE)
    return content.getvalue()
