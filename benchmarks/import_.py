"""Importing a large synthetic table, against `pandas.read_csv` plus `to_sql` on the same file.

python -m benchmarks import [ROWS] [ROWS_PER_PATIENT] [REPEATS]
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


def write_table(path: Path, rows: int, per_patient: int) -> None:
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
    pd.DataFrame(table).to_csv(path, index=False)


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


def run(rows=1_000_000, per_patient=10, repeats=3) -> dict:
    rows, per_patient = int(rows), int(per_patient)
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.csv"), Path(folder, "small.csv")
        # Memory is measured first, and in new processes, so that neither the table's making nor the baseline counts.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            pool.submit(write_table, large, rows, per_patient).result()
            peak = pool.submit(ours, large).result()
        write_table(small, rows // 10, per_patient)
        times = side_by_side(lambda: ours(large), lambda: baseline(large), int(repeats))
        tenth = seconds(lambda: ours(small))
    return {
        "rows": rows,
        **times,
        "peak_mb": peak,
        "tenth_s": round(tenth, 3),
        "growth": round(times["ours_s"] / tenth, 1),
    }
