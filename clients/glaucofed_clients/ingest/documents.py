"""Files that hold records and no table: photos, DICOM, Humphrey XML and FHIR. They are laid out as one table."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from glaucofed_clients.ingest import photos
from glaucofed_clients.ingest.headers import Header
from glaucofed_clients.ingest.report import Refused
from glaucofed_clients.ingest.table import Table
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError

Record = dict[str, str | float | None]  # by role and biomarker, in the catalogue's units


@dataclass(frozen=True)
class Document:
    records: list[Record] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # records that were refused, and why
    skipped: list[str] = field(default_factory=list)  # kinds of record that are no biomarker


# Named, not imported: pydicom alone takes longer to load than a small table takes to import.
_READERS = {
    **dict.fromkeys(photos.SUFFIXES, "documents:read_photo"),
    **dict.fromkeys((".dcm", ".dicom"), "dicom:read_dicom"),
    **dict.fromkeys((".json", ".ndjson", ".jsonl"), "fhir:read_fhir"),
    ".xml": "humphrey:read_humphrey",
}


def is_document(path: Path) -> bool:
    return path.suffix.lower() in _READERS or (path.is_file() and photos.is_dicom(path))


def one_eye(named: Iterable[str | None], where: object) -> str | None:
    """The eye that all who name one agree on."""
    eyes = set(named) - {None}
    if len(eyes) > 1:
        raise InputError(f"{where}: it names both the right and the left eye for one measurement; correct the export")
    return eyes.pop() if eyes else None


def read_photo(path: Path, known: Mapping[str, Biomarker]) -> Document:
    return Document([{"photo": str(path.absolute())}])


def read_documents(
    root: Path, paths: list[Path], known: Mapping[str, Biomarker]
) -> tuple[Table, list[Refused], list[str]]:
    """The table, what was refused, and what was passed over. One bad file among good ones does not stop them."""
    records: list[Record] = []
    files, refused = [], []
    skipped: dict[str, None] = {}  # a set that keeps its order
    for path in _files(paths):
        reader: Callable[[Path, Mapping[str, Biomarker]], Document]
        reader = pkgutil.resolve_name(f"{__package__}.{_READERS.get(path.suffix.lower(), _READERS['.dcm'])}")
        try:
            document = reader(path, known)
        except InputError as error:
            refused.append(Refused(None, "file", "", "", str(error), str(path)))
            continue
        records += [record | {"file": path.name} for record in document.records]
        files += [path] * len(document.records)
        refused += [Refused(None, "row", "", "", f"{path}: {fault}", str(path)) for fault in document.faults]
        skipped |= dict.fromkeys(document.skipped)
    if not records:
        nothing = f"{root}: it holds no photo, and no DICOM, Humphrey XML or FHIR record of a known biomarker"
        raise InputError("\n".join(one.reason for one in refused[:10]) or nothing)
    frame = pd.DataFrame(records, dtype=object).replace("", None).dropna(axis=1, how="all")
    if "date" not in frame:
        frame = frame.drop(columns="birth_date", errors="ignore")
    cells = {
        place: pa.chunked_array(pa.array(frame[name].astype("str").str.strip())) for place, name in enumerate(frame)
    }
    return (
        Table(root, Header(tuple(frame)), cells, np.arange(len(frame)), files=files, decimal="."),
        refused,
        list(skipped),
    )


def _files(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            hidden = file != path and (file.name.startswith(".") or file.name.upper() == "DICOMDIR")
            if not hidden and file.is_file() and is_document(file):
                yield file
