"""How long the clinic's pages take to open, against computing the list for each request. The data are synthetic."""

import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path

import httpx
import numpy as np

from benchmarks.timing import seconds
from glaucofed.synthetic import cohort
from glaucofed_clients.clinic.risks import site_models
from glaucofed_clients.clinic.service import running
from glaucofed_clients.clinic.worklist import eye_rows
from glaucofed_clients.records import Measurement
from tests.sites import make_site
from tests.tabular.builders import small_mlp

BIOMARKERS = ("age", "iop", "corneal_thickness", "field_md", "field_psd", "rnfl_average", "gcc_average", "rim_area")
VISITS = 4


def run(eyes: str = "100000") -> dict:
    with tempfile.TemporaryDirectory() as folder:
        table = cohort(int(eyes) // 2, visits=VISITS, biomarkers=BIOMARKERS)
        site, names = make_site(Path(folder), "north", table), table["patient"].unique()[:5]
        site.models.publish(small_mlp(BIOMARKERS))
        start = time.perf_counter()
        with running(site) as clinic, httpx.Client(headers={"authorization": f"Bearer {clinic.token}"}) as client:
            serving = time.perf_counter() - start
            times: dict[str, list[float]] = {}

            def visit(what: str, path: str = "/") -> str:
                page = client.get(clinic.url + path, timeout=60).raise_for_status()
                times.setdefault(what, []).append(page.elapsed.total_seconds())
                return page.text

            while "catching up" in visit("list_while_scoring"):
                time.sleep(1)
            scored = time.perf_counter() - start
            for name in names:
                eye = f"/eyes/{site.store.pseudonym(name)}/right"
                visit("list")
                visit("eye", eye)
                site.store.put_measurements([Measurement(name, "right", datetime.now(), "tonometer", {"iop": 41.5})])
                assert "41.5" in visit("list_after_reading", f"/?patient={name}")
                client.post(f"{clinic.url}{eye}/label", data={"exam": "all", "label": "1"})
                visit("list_after_label")
        plain = seconds(lambda: eye_rows(site, None, site_models(site), np.inf))
    return {
        "eyes": int(eyes),
        "examinations": len(table),
        "serving_after_s": round(serving, 1),
        "all_scored_after_s": round(scored, 1),
        "median_s": {what: round(statistics.median(found), 3) for what, found in times.items()},
        "slowest_s": {what: round(max(found), 3) for what, found in times.items()},
        "baseline_s": round(plain, 2),
        "ratio": round(plain / statistics.median(times["list_after_reading"]), 1),
    }
