"""Finding the images that a table names, and making clean copies of them in parallel."""

import contextlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path, PureWindowsPath

from glaucofed_clients.images import Picture, clean_copy, lossless_copy
from glaucofed_clients.parallel import side_by_side
from glaucofed_common.errors import InputError
from glaucofed_common.files import write_file

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")

Progress = Callable[[int, int], None]  # images done, and in all


def locate(folder: Path, names: Iterable[str]) -> list[Path]:
    """The files that cells name. A name may differ in letter case, lack its suffix, or be another machine's path."""
    listings = cache(_listing)
    paths = []
    for name in names:
        path, written = folder / name.replace("\\", "/"), PureWindowsPath(name)
        if not is_file(path):
            similar = listings(folder if written.anchor else path.parent).get(written.name.casefold(), [])
            path = similar[0] if len(similar) == 1 else path
        paths.append(path)
    return paths


def _listing(folder: Path) -> dict[str, list[Path]]:
    """A folder's images, by their name in lower case, with and without the suffix."""
    listed: dict[str, list[Path]] = {}
    with contextlib.suppress(OSError, ValueError):  # a cell may name a folder that is not there
        for path in folder.iterdir():
            if path.suffix.lower() in (*SUFFIXES, ".dcm"):
                for spelling in path.name, path.stem:
                    listed.setdefault(spelling.casefold(), []).append(path)
    return listed


def stage(paths: list[Path], folder: Path, progress: Progress | None) -> dict[Path, Picture | str]:
    """Write a clean copy of each image into `folder`. Gives its picture, or why there is none."""
    staged = {}
    with side_by_side(partial(_stage_one, folder), paths) as outcomes:
        for path, outcome in zip(paths, outcomes, strict=True):
            staged[path] = outcome
            if progress:
                progress(len(staged), len(paths))
    return staged


def is_file(path: Path) -> bool:
    """Also False where a cell holds something that no file could be named."""
    try:
        return path.is_file()
    except OSError:
        return False


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except (OSError, ValueError):
        return False


def _stage_one(folder: Path, path: Path) -> Picture | str:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a file")
        if is_dicom(path):
            from glaucofed_clients.ingest.dicom import read_pixels  # pydicom is slow to import

            pixels = read_pixels(path)
            picture, content = clean_copy(pixels, path) if isinstance(pixels, bytes) else lossless_copy(pixels)
        else:
            picture, content = clean_copy(path)
    except (InputError, OSError) as error:
        return str(error)
    write_file(folder / picture.name, content, durable=False)
    return picture
