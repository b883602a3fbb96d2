"""Markers planted at a site appear nowhere outside it, whether a task succeeds or breaks."""

import logging
import stat
import struct

import numpy as np
import pytest

from glaucofed.synthetic import cohort
from glaucofed_clients.responder import Responder
from glaucofed_clients.review.page import review_page
from glaucofed_common.errors import Failure
from glaucofed_common.kinds import KINDS
from glaucofed_common.settings.cnn_lstm import MOBILENET
from glaucofed_server.controller import execute
from glaucofed_server.results import read_results
from tests.engine.toy import Tampered
from tests.sites import make_run, make_site

ID, NAME, DEVICE, VALUE, RARE = "MRN7741x", "Quenneville", "Zyxoscope", 71.8125, 611.4375
QUICK = {"rounds": 2, "steps": 2}
TASKS = [
    {"name": "vessels", "node": "vessel", "model": "unet", "size": 96, "width": 4, **QUICK},
    {"name": "diagnosis", "node": "tabular", "model": "mlp", "repeats": 1, **QUICK},
    {"name": "relations", "node": "tabular", "model": "tri_lstm", **QUICK},
    {"name": "sets", "node": "tabular", "model": "compare", "folds": 2, **QUICK},
    {"name": "sequences", "node": "tabular", "model": "compare_sequences", "folds": 2, **QUICK},
    {"name": "photos", "node": "imaging", "model": "cnn_lstm", "backbone": MOBILENET, "size": 32, "views": 1, **QUICK},
    {"name": "fusion", "node": "fusion", "model": "fusion"},
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One patient has a marker IOP, which is also the maximum, the only corneal thickness and the only such device."""
    folder = tmp_path_factory.mktemp("marked")
    names = ["age", "iop", "rnfl_average", "field_md"]
    frame = cohort(50, eyes=1, biomarkers=names, folder=folder / NAME, pictures=("photo", "vessel_mask"), size=96)
    frame = frame.assign(patient=ID + frame["patient"], surname=NAME, corneal_thickness=np.nan)
    frame.loc[0, ["iop", "corneal_thickness", "device"]] = VALUE, RARE, DEVICE
    return make_site(folder, "north", frame)


def markers(site):
    exams = site.store.exams()
    assert (exams["iop"].max(), exams["corneal_thickness"].max()) == (VALUE, RARE)
    texts = [ID, NAME, DEVICE, VALUE, RARE, site.folder, *exams["patient"], *exams["draw"]]
    return [str(text).encode() for text in texts] + [struct.pack("<d", value) for value in (VALUE, RARE)]


def outside(grid, out, caplog):
    """All that travelled, in either direction, and all that the server wrote or logged."""
    packets = [packet for _, *pair in grid.traffic for packet in pair]
    traffic = [part for packet in packets for part in (packet.header.encode(), packet.blob)]
    files = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    assert (out / "report.html").exists()
    assert caplog.text
    return b"\n".join([*traffic, *files, caplog.text.encode()])


def test_every_kind_of_task_is_tried():
    assert {task["model"] for task in TASKS} == set(KINDS)


def test_no_marker_leaves_with_results_or_with_errors(site, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "glaucofed")
    grid = Tampered([site])
    execute(make_run([site], *TASKS), grid, tmp_path / "whole")

    working = Responder.node

    def breaking(responder, task):
        if task.name.startswith("broken"):
            raise ValueError(f"patient {ID} ({NAME}) has an IOP of {VALUE} in {site.folder}")
        return working(responder, task)

    monkeypatch.setattr(Responder, "node", breaking)
    inputs = [task for task in TASKS if task["name"] in ("diagnosis", "photos")]
    broken = [task | {"name": f"broken-{task['name']}"} for task in TASKS]
    with pytest.raises(Failure, match=r"errors\.log"):
        execute(make_run([site], *inputs, *broken), grid, tmp_path / "broken")
    records = read_results(tmp_path / "broken")["tasks"]
    assert [name for name, record in records.items() if "errors.log" in record.get("error", "")] == [
        task["name"] for task in broken
    ]

    seen = outside(grid, tmp_path / "whole", caplog) + outside(grid, tmp_path / "broken", caplog)
    assert [marker for marker in markers(site) if marker in seen] == []
    assert NAME in (site.folder / "errors.log").read_text()

    assert stat.S_IMODE(site.folder.stat().st_mode) == 0o700
    secret = [site.folder / "store.sqlite", site.folder / "errors.log", *site.keys.iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secret} == {0o600}
    page = review_page(site)
    assert "seen by the server" in page
    assert ID not in page
