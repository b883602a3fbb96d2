"""Imports are atomic and repeatable, and sources add to each other."""

import json
import subprocess
import sys
from datetime import datetime

import pytest

from glaucofed_clients.ingest import import_file
from glaucofed_clients.records import Measurement
from glaucofed_clients.site import Site
from glaucofed_common.errors import InputError
from tests.ingest.files import CLINIC, kinds, load, stored

UNDATED = "patient,eye,label,iop\n1,R,0,15\n1,R,1,15\n1,R,1,22\n2,L,0,12\n"
# Dies after the rows are written, and before they are committed.
KILLED = """
import os, pathlib, signal, sys
from glaucofed_clients.ingest import importing
from glaucofed_clients.site import Site
importing.survey = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
importing.import_file(Site.open(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]), replace=True)
"""


@pytest.mark.parametrize("text", [CLINIC, UNDATED, "label,iop\n0,15\n0,15\n1,15\n1,30\n"])
def test_twice_adds_nothing_whatever_the_name_or_order(site, text):
    assert load(site, text).rows_added == 4
    first = site.store.exams().drop(columns="exam")
    assert load(site, text).rows_added == 0
    load(site, text.replace(",", ";"), "again.csv")
    assert site.store.exams().drop(columns="exam").equals(first)


def test_a_corrected_export_corrects_and_spares_what_others_wrote(site):
    load(site, CLINIC)
    load(site, "patient,eye,date,rnfl\n7,R,2021-11-02,88\n", "oct.csv")
    site.store.put_measurements([Measurement("7", None, datetime(2021, 11, 2, 9), "cuff", {"heart_rate": 61})])
    load(site, CLINIC.replace("14.25,561", "17,"))
    assert ("7", 17, None, 88, 61) in stored(site, "iop", "corneal_thickness", "rnfl_average", "heart_rate")
    assert len(site.store.exams()) == 4


def test_undated_rows_are_separate_and_only_replace_removes_them(site):
    load(site, UNDATED)
    load(site, "patient,iop\n9,19\n", "other.csv")
    assert site.store.exams()["series"].is_unique
    report = load(site, UNDATED.replace("22", "23"))
    assert len(site.store.exams()) == 6
    assert "--replace" in report.notes[0]
    load(site, UNDATED.replace("22", "23"), replace=True)
    assert sorted(site.store.exams()["iop"]) == [12, 15, 15, 19, 23]


def test_a_changed_mapping_of_the_same_file_leaves_no_copies(site):
    for scale in 1, 2:
        load(site, UNDATED, source=f"[columns]\npatient = 'patient'\niop = {{ column = 'iop', scale = {scale} }}")
    assert sorted(site.store.exams()["iop"]) == [24, 30, 30, 44]


def test_a_source_file_of_any_name_takes_the_place_of_the_bare_import(site, tmp_path):
    load(site, UNDATED)
    (tmp_path / "mine.toml").write_text("table = 'export.csv'\n[columns]\niop = { column = 'iop', scale = 2 }")
    import_file(site, tmp_path / "mine.toml")
    assert sorted(site.store.exams()["iop"]) == [24, 30, 30, 44]


def test_replace_forgets_the_ids_that_went_and_says_when_it_found_nothing(site):
    load(site, UNDATED)
    assert load(site, "patient,iop\n2,12\n", replace=True).notes == []
    assert site.store.clinic_ids(site.store.pseudonyms("12")) == [None, "2"]
    assert "found nothing stored under 'new'" in load(site, UNDATED, "new.csv", replace=True).notes[0]


@pytest.mark.parametrize("labels_first", [False, True])
def test_labels_from_other_files_join_their_visits(site, labels_first):
    files = {
        "visits.csv": "patient,eye,date,iop\n1,R,2020-01-01,11\n1,R,2021-01-01,12\n1,L,2020-01-01,13\n2,R,,14\n",
        "onset.csv": "patient,eye,date,label\n1,R,2020-01-01,0\n1,R,1999-01-01,0\n",
        "eyes.csv": "patient,eye,label\n1,R,1\n",
        "people.csv": "patient,label\n2,0\n3,1\n",
    }
    reports = {name: load(site, files[name], name) for name in (reversed(files) if labels_first else files)}
    assert stored(site, "iop", "label") == [("1", 11, 0), ("1", 12, 1), ("1", 13, None), ("2", 14, 0)]
    assert "fit no examination" in reports["people.csv"].notes[0]


def test_rows_of_one_visit_merge_and_conflicts_are_reported(site):
    report = load(site, "patient,date,label,iop,cct\n1,2020-01-01,1,11,\n1,2020-01-01,,,500\n")
    assert (stored(site, "label", "iop", "corneal_thickness"), report.findings) == ([("1", 1, 11, 500)], [])
    report = load(site, "patient,date,label,iop\n1,2020-01-01,1,11\n1,2020-01-01,0,12\n")
    assert stored(site, "label", "iop") == [("1", None, 12)]
    assert kinds(report) == {("duplicate", "visit"), ("duplicate", "label")}


def test_visits_by_interval_or_number_form_series(site):
    load(site, "patient,visit,Interval (months),iop\n1,2,6,12\n1,1,0,11\n2,3,,14\n2,1,,13\n")
    exams = site.store.exams().sort_values("iop")
    assert exams["day"].round().tolist() == [0, 183, 183, 548]
    assert exams["axis"].tolist() == ["interval", "interval", "visit", "visit"]
    assert exams.groupby("series").size().tolist() == [2, 2]


def test_each_value_keeps_its_device(site):
    columns = "[columns]\npatient = 'patient'\niop = { column = 'iop', device = 'Goldmann' }\nfield_md = 'md'"
    load(site, CLINIC, source=f"device = 'HFA'\n{columns}")
    assert site.store.devices()[["iop", "field_md"]].drop_duplicates().values.tolist() == [["Goldmann", "HFA"]]


def test_order_and_draws_follow_from_the_salt_and_not_from_the_key(site, tmp_path):
    twin = Site.create(tmp_path / "twin", "twin", salt="clinic")
    header, *rows = CLINIC.splitlines(keepends=True)
    load(site, CLINIC)
    load(twin, "".join([header, *reversed(rows)]))
    ours, theirs = site.store.exams(), twin.store.exams()
    assert ours.drop(columns=["exam", "patient"]).equals(theirs.drop(columns=["exam", "patient"]))
    assert not set(ours["patient"]) & set(theirs["patient"])


def test_a_dry_run_and_an_empty_replacement_change_nothing(site):
    load(site, UNDATED)
    before = site.store.revision(), stored(site, "iop")
    assert load(site, CLINIC, dry_run=True, replace=True).rows_stored == 4
    with pytest.raises(InputError, match="nothing was changed"):
        load(site, "patient,iop\n1,\n", replace=True)
    assert (site.store.revision(), stored(site, "iop")) == before


def test_a_kill_leaves_the_store_whole(site, tmp_path):
    load(site, UNDATED)
    before = stored(site, "iop")
    (tmp_path / "export.csv").write_text(CLINIC)
    assert subprocess.run([sys.executable, "-c", KILLED, site.folder, tmp_path / "export.csv"]).returncode == -9
    assert stored(Site.open(site.folder), "iop") == before
    assert load(site, CLINIC, replace=True).rows_stored == 4


def test_the_commands(site, tmp_path, cli):
    (tmp_path / "a.csv").write_text(CLINIC.replace("24.5", "245"))
    report = json.loads(cli("site", "import", site.folder, tmp_path / "a.csv", "--json").stdout)
    assert (report["rows_read"], report["rows_stored"], len(report["refused"])) == (4, 4, 1)
    assert set(report["findings"][0]) == {"kind", "field", "message"}
    assert "impossible_value (iop)" in cli("site", "findings", site.folder).stdout
    assert "2 examinations" in cli("site", "erase", site.folder, "007").stdout
    assert "did you mean 'a.csv'" in cli("site", "import", site.folder, tmp_path / "b.csv", code=2).stderr
