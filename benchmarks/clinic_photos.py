"""The page of an eye with two synthetic photos and of one with twenty, under the default photo model.

They are 1,000 pixels wide. The first request finds them new; later ones find them encoded.
"""

import re
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.clinic import served
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort
from glaucofed_clients.records import Measurement
from tests.sites import make_run, make_site

TASK = {"name": "photos", "node": "imaging", "model": "cnn_lstm", "rounds": 1, "steps": 1, "preferences": False}
SIZES = 2, 20


def visit(name, number, photo):
    day = datetime(2020, 1, 1) + timedelta(days=90 * number)
    return Measurement(name, "right", day, "camera", images={"photo": Path(photo).read_bytes()})


def run() -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        site = make_site(folder, "north", cohort(16, visits=1, eyes=1, folder=folder / "known"), min_patients=1)
        run_sites(make_run([site], TASK, synthetic=True), [site], folder / "out")
        photos = iter(cohort(sum(SIZES), visits=1, eyes=1, seed=1, folder=folder / "new", size=1000)["photo"])
        with served(site) as clinic:
            clinic.settle()
            for count in SIZES:
                name, eye = f"with-{count}", f"/eyes/{site.store.pseudonym(f'with-{count}')}/right"
                site.store.put_measurements([visit(name, number, next(photos)) for number in range(count)])
                clinic.open(f"{count} new photos", eye)
                clinic.settle()
                for _ in range(3):
                    page = clinic.open(f"{count} photos", eye).text
                    clinic.call(f"{count} photos", "Predict", patient=name)
                for address, view in re.findall(r'<img src="(/pictures/[^"]*/(\w+))"', page)[:8]:
                    clinic.open(f"picture, {view}", address)
            return clinic.figures()
