"""Importing a large synthetic table, against `pandas.read_csv` plus `to_sql` on the same file.

The usual table has 12 columns and ten visits a patient. The narrow one is the hardest case: seven columns, no dates,
and another patient in each row.

python -m benchmarks import [ROWS] [REPEATS]
"""

import multiprocessing
import resource
import sqlite3
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import seconds, side_by_side
from glaucofed_clients.ingest import import_file
from glaucofed_clients.site import Site
from glaucofed_common.catalogue import CATALOGUE

BIOMARKERS = ("age", "iop", "corneal_thickness", "field_md", "field_psd", "rnfl_average", "gcc_average", "disc_area")


def usual_table(rows: int, per_patient: int = 10) -> pd.DataFrame:
    random = np.random.default_rng(0)
    row = random.permutation(rows)
    visit = row % per_patient
    table = {
        "patient": np.strings.zfill((row // per_patient).astype(str), 8),
        "eye": np.where(visit % 2, "OS", "OD"),
        "date": np.datetime64("2010-01-01") + row // per_patient % 2000 + visit // 2 * 180,
        "label": random.integers(2, size=rows),
    }
    for name in BIOMARKERS:
        one = CATALOGUE[name]
        table[name] = random.normal(one.typical, one.spread, rows).clip(one.low, one.high).round(2)
    return pd.DataFrame(table)


def write_tables(folder: Path, rows: int) -> None:
    usual_table(rows).to_csv(folder / "large.csv", index=False)
    usual_table(rows // 10).to_csv(folder / "small.csv", index=False)
    narrow = usual_table(rows, per_patient=1)[["patient", "eye", "label", *BIOMARKERS[:4]]]
    narrow.round({"age": 0, "iop": 1, "corneal_thickness": 0}).to_csv(folder / "narrow.csv", index=False)


def ours(table: Path) -> int:
    """Gives the process's peak memory, in MB."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site.create(Path(folder, "site"), "site")
        report = import_file(site, table)
        site.store.close()
    assert report.rows_stored == report.rows_read == report.rows_added
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)


def baseline(table: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(Path(folder, "plain.sqlite"))) as db:
        pd.read_csv(table).to_sql("rows", db, index=False)


def run(rows=1_000_000, repeats=3) -> dict:
    rows = int(rows)
    with tempfile.TemporaryDirectory() as folder:
        large, small, narrow = (Path(folder, f"{name}.csv") for name in ("large", "small", "narrow"))
        # Memory is measured first, and in new processes, so that neither the tables' making nor the baseline counts.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            pool.submit(write_tables, Path(folder), rows).result()
            peak, narrow_peak = (pool.submit(ours, table).result() for table in (large, narrow))
        times = side_by_side(lambda: ours(large), lambda: baseline(large), int(repeats))
        narrow_times = side_by_side(lambda: ours(narrow), lambda: baseline(narrow), int(repeats))
        tenth = seconds(lambda: ours(small))
    return {
        "rows": rows,
        **times,
        "peak_mb": peak,
        "tenth_s": round(tenth, 3),
        "growth": round(times["ours_s"] / tenth, 1),
        "narrow": narrow_times | {"peak_mb": narrow_peak},
    }
