"""The simulated instruments, and the commands for devices."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from benchmarks.brokers import wait_until
from glaucofed.cli.main import app
from glaucofed.simulation.devices import instruments, write_labels
from glaucofed.synthetic import BIOMARKERS, cohort
from glaucofed_clients.edge import overview
from glaucofed_clients.edge.service import running
from glaucofed_clients.ingest import import_file
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.preferences import Preference
from tests.edge.rig import enrol, json_reading, send
from tests.sites import make_site
from tests.tabular.builders import small_mlp


def glaucofed(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def by_visit(site, columns):
    exams = site.store.exams()
    exams = exams.assign(patient=exams["patient"].map(site.store.clinic_id))
    return exams.sort_values(["patient", "eye", "date"])[["patient", "eye", "date", *columns]].reset_index(drop=True)


def test_what_the_instruments_send_equals_an_import_of_the_same_cohort(site, tmp_path):
    table = cohort(6, visits=2, folder=tmp_path / "drawn", pictures=("photo", "angiogram"), size=64)
    with running(site), instruments(site) as clinic:
        assert clinic.send(table) == {"cuff": 12, "tonometer": 24, "perimeter": 24, "camera": 24, "oct": 24}
        revision = site.store.revision()
        clinic.send(table)
        assert site.store.revision() == revision
    write_labels(table, tmp_path / "labels.csv")
    import_file(site, tmp_path / "labels.csv")
    imported = make_site(tmp_path, "imported", table.drop(columns=["photo", "angiogram"]))
    columns = [*BIOMARKERS, "label", "label_disc", "sex", "device"]
    pd.testing.assert_frame_equal(by_visit(site, columns), by_visit(imported, columns))
    assert site.store.exams()[["photo", "angiogram"]].nunique().tolist() == [24, 24]


def test_replay_keeps_undated_rows_apart_and_declares_a_source_s_biomarkers(site, tmp_path):
    (tmp_path / "table.csv").write_text("who,IOP,BMO,sick\n007,21,300,1\n007,23,310,1\n=8,14,400,0\n")
    (tmp_path / "source.toml").write_text(
        'table = "table.csv"\n[columns]\npatient = "who"\niop = "IOP"\nrim_height = "BMO"\nlabel = "sick"\n'
        '[biomarkers.rim_height]\nunit = "um"\ncategory = "onh"\n'
    )
    with running(site):
        shown = glaucofed("devices", "replay", site.folder, tmp_path / "source.toml", "--labels", tmp_path / "l.csv")
    assert "confirmed 6 readings" in shown
    import_file(site, tmp_path / "l.csv")
    found = site.store.exams().sort_values("iop")[["iop", "rim_height", "label"]]
    assert found.values.tolist() == [[14, 400, 0], [21, 300, 1], [23, 310, 1]]


def test_two_replayed_tables_without_ids_share_no_patient(site, tmp_path):
    with running(site):
        for name, iop in ("first", 30), ("second", 12):
            (tmp_path / f"{name}.csv").write_text(f"iop,age\n{iop},60\n")
            glaucofed("devices", "replay", site.folder, tmp_path / f"{name}.csv")
    assert by_visit(site, ["iop"])[["patient", "iop"]].values.tolist() == [["first-row-1", 30], ["second-row-1", 12]]


def test_a_real_table_arrives_whole(site, tmp_path, real_data):
    source = tmp_path / "kim.toml"
    source.write_text(
        'table = "kim/with_patients.csv"\n[columns]\npatient = "patient"\neye = "RL"\nlabel = "glaucoma"\n'
        'age = "age"\niop = "ocular_pressure"\nfield_md = "MD"\nrnfl_average = "RNFL4.mean"\n'
    )
    with running(site):
        glaucofed("devices", "replay", site.folder, source, "--data", real_data, "--labels", tmp_path / "labels.csv")
    import_file(site, tmp_path / "labels.csv")
    imported = Site.create(tmp_path / "imported", "imported")
    import_file(imported, source, real_data)
    columns = ["age", "iop", "field_md", "rnfl_average", "label"]
    sent, read = (sorted(one.store.exams()[columns].fillna(99).values.tolist()) for one in (site, imported))
    assert sent == read


def test_synthetic_patients_never_join_real_ones(site, intake):
    with pytest.raises(Failure, match="glaucofed site start"):
        glaucofed("devices", "simulate", site.folder)
    send(intake, json_reading())
    with pytest.raises(InputError, match="holds patients already"):
        glaucofed("devices", "simulate", site.folder)


def test_score_shows_the_newest_model_with_and_without_its_preference(site):
    site.models.publish(small_mlp())
    with running(site):
        assert "version 1" in glaucofed("devices", "score", enrol(site), "iop=28")
    site.models.publish(small_mlp(preference=Preference(version=1, weight={"iop": 0.2})))
    with running(site):
        shown = glaucofed("devices", "score", enrol(site), "iop=28", "rnfl_average=900")
        with pytest.raises(InputError, match="did you mean 'iop'"):
            glaucofed("devices", "score", enrol(site), "ipo=28")
        wait_until(lambda: overview.devices(site)[0].models == {"diagnosis": 2})
    risks = [word for word in shown.split() if word.startswith("0.")]
    assert "version 2" in shown and "rnfl_average is left out" in shown and risks[0] != risks[1]
    assert json.loads(glaucofed("site", "device", "list", site.folder, "--json"))[0]["models"] == {"diagnosis": 2}


def test_the_lists_show_a_device_s_text_as_text(site, intake):
    send(intake, json_reading(device_model="[bold]T1"), json_reading(2, eye="\x1b[2J"))
    assert "[bold]T1" in glaucofed("site", "device", "list", site.folder)
    shown = glaucofed("site", "quarantine", "list", site.folder)
    assert "is not one of" in shown and "\x1b" not in shown
    with pytest.raises(InputError, match="no entry 7"):
        glaucofed("site", "quarantine", "discard", site.folder, 1, 7)
    assert json.loads(glaucofed("site", "quarantine", "show", site.folder, 1))["sequence"] == 2
    glaucofed("site", "quarantine", "discard", site.folder, "--all")
    assert overview.quarantine(site) == []
