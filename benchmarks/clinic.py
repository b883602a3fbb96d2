"""A site's pages, gRPC calls and commands, on a synthetic store and on one ten times as large.

The baseline computes the list of eyes for each request.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

import grpc
import httpx
import numpy as np

from benchmarks.brokers import peak_mb
from benchmarks.timing import command, seconds
from glaucofed.synthetic import cohort
from glaucofed_clients.clinic.risks import site_models
from glaucofed_clients.clinic.worklist import eye_rows
from glaucofed_clients.records import Measurement
from glaucofed_common.proto import site_pb2 as pb
from glaucofed_common.proto.site_pb2_grpc import SiteStub
from tests.sites import make_site
from tests.tabular.builders import small_mlp

BIOMARKERS = ("age", "iop", "corneal_thickness", "field_md", "field_psd", "rnfl_average", "gcc_average", "rim_area")
VISITS = 4


@dataclass
class Served:
    process: subprocess.Popen
    pages: httpx.Client
    stub: SiteStub
    times: dict = field(default_factory=lambda: defaultdict(list))

    def open(self, what, path="/", form=None):
        start = time.perf_counter()
        page = self.pages.post(path, data=form) if form else self.pages.get(path)
        self.times[what].append(time.perf_counter() - start)
        return page.raise_for_status()

    def call(self, what, method, **request):
        send = partial(getattr(self.stub, method), pb.Request(**request))
        token = [("authorization", self.pages.headers["authorization"])]
        self.times[f"{method} {what}"].append(seconds(lambda: send(metadata=token)))

    def settle(self):
        while "catching up" in self.open("list while scoring").text:
            time.sleep(0.5)

    def figures(self):
        spans = {
            what: [round(1000 * pick(found)) for pick in (statistics.median, max)] for what, found in self.times.items()
        }
        return {"mb": peak_mb(self.process.pid), "median_and_slowest_ms": spans}


@contextmanager
def served(site):
    """`site clinic`, in a process of its own."""
    line = [sys.executable, "-m", "glaucofed", "site", "clinic", site.folder]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            link, address = (process.stdout.readline().split()[-1] for _ in range(2))
            url, _, token = link.partition("/?token=")
            headers = {"authorization": f"Bearer {token}"}
            with (
                httpx.Client(base_url=url, headers=headers, timeout=120, follow_redirects=True) as pages,
                grpc.insecure_channel(address) as channel,
            ):
                yield Served(process, pages, SiteStub(channel))
        finally:
            process.terminate()


def given(count):
    days = [date(2000, 1, 1) + timedelta(days=30 * visit) for visit in range(count)]
    values = [{"iop": 18 + visit % 5, "field_md": -2 - visit / 20, "rnfl_average": 85} for visit in range(count)]
    return [pb.Visit(date=str(day), biomarkers=read) for day, read in zip(days, values, strict=True)]


def use(clinic, site, name):
    eye = f"/eyes/{site.store.pseudonym(name)}/right"
    clinic.open("list")
    clinic.open("eye", eye)
    clinic.open("question", f"{eye}?question=is the field getting worse")
    for method in "Predict", "Explain":
        clinic.call("stored patient", method, patient=name)
        for count in 1, 20, 200:
            clinic.call(f"{count} given visits", method, visits=given(count))
    site.store.put_measurements([Measurement(name, "right", datetime.now(), "tonometer", {"iop": 41.5})])
    assert "41.5" in clinic.open("list after a reading", f"/?patient={name}").text
    clinic.open("label, and the page again", f"{eye}/label", {"exam": "all", "label": "1"})


def measure(folder, eyes):
    table = cohort(eyes // 2, visits=VISITS, biomarkers=BIOMARKERS)
    site, names = make_site(folder, f"of-{eyes}", table), table["patient"].unique()[:5]
    site.models.publish(small_mlp(BIOMARKERS))
    start = time.perf_counter()
    with served(site) as clinic:
        serving = time.perf_counter() - start
        clinic.settle()
        scored = time.perf_counter() - start
        for name in names:
            use(clinic, site, name)
        figures = clinic.figures()
    plain = seconds(lambda: eye_rows(site, None, site_models(site), np.inf))
    return {
        "serving_after_s": round(serving, 1),
        "all_scored_after_s": round(scored, 1),
        **figures,
        "site ask": command("site", "ask", site.folder, names[0], "why is the risk high?"),
        "site fhir": command("site", "fhir", site.folder, "--out", folder / "risks.json"),
        "site review": command("site", "review", site.folder),
        "baseline_s": round(plain, 2),
        "ratio": round(plain / statistics.median(clinic.times["list after a reading"]), 1),
    }


def run(eyes: str = "10000") -> dict:
    with tempfile.TemporaryDirectory() as folder:
        found = {f"{count} eyes": measure(Path(folder), count) for count in (int(eyes), 10 * int(eyes))}
    return found | {"ratio": found[f"{10 * int(eyes)} eyes"]["ratio"]}
