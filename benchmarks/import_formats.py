"""Importing workbooks, photos, DICOM and FHIR, each against the plainest way to read and keep the same synthetic files.

The baselines neither check nor pseudonymise, and leave names in the images.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
from PIL import Image

from benchmarks.import_ import ours, usual_table
from benchmarks.timing import side_by_side
from tests.ingest import files


def to_sql(frame: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(Path(folder, "plain.sqlite"))) as db:
        frame.astype(str).to_sql("rows", db, index=False)


def workbook(folder: Path, rows: int):
    path = folder / "visits.xlsx"
    usual_table(rows).to_excel(path, index=False)
    return path, lambda: to_sql(pd.read_excel(path, engine="calamine"))


def photos(folder: Path, count: int):
    for seed in range(count):
        files.noise(seed).resize((1600, 1200)).save(folder / f"{seed}.jpg", quality=90)

    def decode_and_copy():
        with tempfile.TemporaryDirectory() as copies:
            for path in folder.iterdir():
                Image.open(path).load()
                shutil.copy(path, copies)

    return folder, decode_and_copy


def dicom(folder: Path, count: int):
    for number in range(count):
        (folder / f"{number}.dcm").write_bytes(files.dicom_field(PatientID=str(number)))

    def elements(path):
        return {element.keyword: element.value for element in pydicom.dcmread(path).iterall() if element.VR != "SQ"}

    return folder, lambda: to_sql(pd.DataFrame(map(elements, folder.iterdir())))


def fhir(folder: Path, count: int):
    path, pressures = folder / "Observation.ndjson", np.random.default_rng(0).normal(17, 3, count).round(1)
    path.write_text(
        files.ndjson(
            files.observation("79892-6", pressure, "mm[Hg]", subject={"reference": f"Patient/{number}"})
            for number, pressure in enumerate(pressures.tolist())
        )
    )
    return path, lambda: to_sql(pd.json_normalize(list(map(json.loads, path.read_text().splitlines()))))


def run(repeats=3) -> dict:
    results = {}
    for write, small in (workbook, 2_000), (photos, 10), (dicom, 50), (fhir, 5_000):
        for count in small, 10 * small:
            with tempfile.TemporaryDirectory() as folder:
                path, baseline = write(Path(folder), count)
                results[f"{write.__name__}_{count}"] = side_by_side(partial(ours, path), baseline, int(repeats))
    return results
