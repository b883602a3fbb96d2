"""The page of a site that has trained every kind of model, on synthetic data."""

import io
from pathlib import Path

import grpc
import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import glaucofed
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort, draw_fundus
from glaucofed_clients.clinic.answers import answer
from glaucofed_clients.clinic.service import running
from glaucofed_clients.clinic.understanding import Question
from glaucofed_clients.records import Measurement
from glaucofed_common.proto import site_pb2 as pb
from glaucofed_common.proto.site_pb2_grpc import SiteStub
from glaucofed_common.settings.cnn_lstm import MOBILENET
from tests.browser import LAPTOP, PHONE, visiting
from tests.pages.clinics import eye_link, facts
from tests.pages.test_interfaces import command
from tests.sites import make_run, make_site

pytestmark = pytest.mark.system

QUICK = {"rounds": 2, "steps": 5, "preferences": False}
TABLE = {"cross_validation": False, **QUICK}
TASKS = [
    {"name": "diagnosis", "node": "tabular", "model": "mlp", **TABLE},
    {"name": "relations", "node": "tabular", "model": "tri_lstm", **TABLE},
    {"name": "photos", "node": "imaging", "model": "cnn_lstm", "backbone": MOBILENET, "size": 64, "views": 1, **QUICK},
    {"name": "joined", "node": "fusion", "model": "fusion"},
]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    biomarkers = ("age", "iop", "field_md", "rnfl_average", "cup_disc_vertical")
    return cohort(40, visits=2, eyes=1, biomarkers=biomarkers, folder=tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def site(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("nodes")
    trained = make_site(folder, "north", table, min_patients=1)
    run_sites(make_run([trained], *TASKS, synthetic=True), [trained], folder / "out")
    return trained


@pytest.fixture(scope="module")
def clinic(site):
    with running(site) as served:
        yield served


def test_each_models_risk_is_what_predict_gives(site, clinic, table, tmp_path):
    visits = table.head(2)
    patient, side = visits.iloc[0][["patient", "eye"]]
    visits.to_csv(tmp_path / "eye.csv", index=False)
    predicted = {
        task: glaucofed.predict(site.models.folder / task, tmp_path / "eye.csv")["risk"].iloc[-1]
        for task in site.models.tasks()
    }
    eye = facts(site, patient, side)
    assert {risk.task: risk.value for risk in eye.risks} == pytest.approx(predicted, abs=1e-5)
    assert (eye.risk.task, eye.explained.task) == ("joined", "diagnosis")
    assert answer(Question("why"), eye).text in command("site", "ask", site.folder, patient, "why is the risk high?")

    given = [
        pb.Visit(
            date=row.date,
            photo=Path(row.photo).read_bytes(),
            biomarkers=dict(visits.loc[row.Index, list(eye.readings)]),
        )
        for row in visits.itertuples()
    ]
    with grpc.insecure_channel(clinic.grpc) as channel:
        token = [("authorization", f"Bearer {clinic.token}")]
        (risk,) = SiteStub(channel).Predict(pb.Request(visits=given), metadata=token).eyes
    assert risk.risk == pytest.approx(predicted["joined"], abs=1e-5)


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_an_eyes_page_shows_overlays_for_each_visit_and_the_graph(site, clinic, table, browser, size):
    with visiting(browser, eye_link(clinic, site, *table.iloc[0][["patient", "eye"]]), size) as page:
        assert "Synthetic model" in page.inner_text(".notice")
        assert page.get_by_role("img", name="Decision graph").count() == 1
        captions = ["Photo", "Vessels", "Grad-CAM, early layer", "Grad-CAM, late layers"]
        assert page.locator(".photos figcaption").all_inner_texts() == captions * 2
        sources = [image.get_attribute("src") for image in page.locator(".photos img").all()]
        assert len({page.request.get(clinic.url + source).body() for source in sources}) == 8
        page.locator(".photos img").last.scroll_into_view_if_needed()
        assert page.locator(".photos img").last.evaluate("image => image.decode().then(() => image.naturalWidth)")


def test_the_vessel_overlay_lies_on_the_vessels_and_a_blank_photo_is_not_assessed(site, clinic):
    drawn = draw_fundus(1, size=384)
    for patient, image in ("drawn", drawn.image), ("blank", np.full_like(drawn.image, 120)):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "PNG")
        photo = Measurement(patient, "right", pd.Timestamp.now(), "camera", images={"photo": file.getvalue()})
        site.store.put_measurements([photo])
    eye = facts(site, "drawn")
    overlay = httpx.get(f"{clinic.url}/pictures/{eye.patient}/{eye.risk.exam}/photo/vessels?token={clinic.token}")
    painted = (np.asarray(Image.open(io.BytesIO(overlay.content))) == (0, 255, 255)).all(axis=2)
    assert drawn.vessels[painted].mean() > 3 * drawn.vessels.mean()

    page = httpx.get(eye_link(clinic, site, "blank")).text
    assert "Cannot assess" in page
    assert "the photo is blank" in page
    assert "photo/late" not in page
