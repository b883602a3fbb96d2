"""Files that hold records and no table: photos, DICOM, Humphrey XML and FHIR. They are laid out as one table."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from glaucofed_clients.ingest import fhir, photos
from glaucofed_clients.ingest.contents import Contents, Record
from glaucofed_clients.ingest.headers import Header
from glaucofed_clients.ingest.humphrey import read_humphrey
from glaucofed_clients.ingest.report import Refused
from glaucofed_clients.ingest.table import Table
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError

SUFFIXES = (*photos.SUFFIXES, *fhir.SUFFIXES, ".xml", ".dcm", ".dicom")
NAMING = ("file", "path")  # the columns that hold a file's name, and its path from where data paths start


@dataclass(frozen=True)
class Documents:
    table: Table
    unread: list[Refused]  # files, or records in them
    skipped: list[str]  # kinds of file and of record that hold no biomarker


def is_document(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or (path.is_file() and photos.is_dicom(path))


def read_documents(root: Path, paths: list[Path], data: Path, known: Mapping[str, Biomarker]) -> Documents:
    """`paths` are the files and folders that `root` stands for. One bad file among good ones does not stop them."""
    found = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    readable = {file: is_document(file) for file in found if file.is_file() and (file == root or not _hidden(file))}
    others = Counter(file.suffix.lower() or "other" for file in readable if not readable[file])
    skipped = [f"{suffix} files ({count:,})" for suffix, count in others.items()]
    documents = [file for file in readable if readable[file]]
    export = fhir.Export([file for file in documents if file.suffix.lower() in fhir.SUFFIXES])
    records: list[Record] = []
    files, unread = [], []
    for path in documents:
        try:
            contents = _read(path, known, export)
        except InputError as error:
            unread.append(Refused(None, "file", "", "", str(error), str(path)))
            continue
        naming: Record = {"file": path.name, "path": os.path.relpath(path, data)}
        records += [record | naming for record in contents.records]
        files += [path] * len(contents.records)
        unread += [Refused(None, "row", "", "", f"{path}: {fault}", str(path)) for fault in contents.faults]
        skipped += contents.skipped
    if not records:
        nothing = f"{root}: it holds no photo, and no DICOM, Humphrey XML or FHIR record of a known biomarker"
        advice = "; tables are imported one at a time" if others else ""
        raise InputError("\n".join(one.reason for one in unread[:10]) or nothing + advice)
    return Documents(_table(root, records, files), unread, list(dict.fromkeys(skipped)))


def _hidden(file: Path) -> bool:
    return file.name.startswith(".") or file.name.upper() == "DICOMDIR"


def _read(path: Path, known: Mapping[str, Biomarker], export: fhir.Export) -> Contents:
    suffix = path.suffix.lower()
    if suffix in photos.SUFFIXES:
        return Contents([{"photo": str(path.absolute())}])
    if suffix in fhir.SUFFIXES:
        return fhir.read_fhir(path, known, export)
    if suffix == ".xml":
        return read_humphrey(path)
    from glaucofed_clients.ingest.dicom import read_dicom  # pydicom is slow to import

    return read_dicom(path, known)


def _table(root: Path, records: list[Record], files: list[Path]) -> Table:
    frame = pd.DataFrame(records, dtype=object).replace("", None).dropna(axis=1, how="all")
    if "date" not in frame:
        frame = frame.drop(columns="birth_date", errors="ignore")
    texts = [pa.chunked_array(pa.array(frame[name].astype("str").str.strip())) for name in frame]
    return Table(root, Header(tuple(frame)), dict(enumerate(texts)), np.arange(len(frame)), files=files, decimal=".")
