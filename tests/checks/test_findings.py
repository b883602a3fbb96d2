"""Each trap is planted in a synthetic cohort and found. Clean cohorts raise nothing."""

import numpy as np
import pandas as pd
import pytest

from glaucofed.synthetic import cohort
from glaucofed_clients.checks.leaks import leaking_columns
from glaucofed_clients.site import Site
from glaucofed_common import splits
from tests.ingest.files import kinds, load, noise

CLEAN = cohort(200, seed=1)


@pytest.fixture
def site(tmp_path):
    return Site.create(tmp_path / "site", "clinic", salt="clinic")


def found(site, table, **options):
    return kinds(load(site, table.to_csv(index=False), **options))


def photos(folder, images, patients=None):
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    return pd.DataFrame({"patient": patients or range(len(images)), "photo": [f"{n}.png" for n in range(len(images))]})


@pytest.mark.parametrize("seed", range(20))
def test_a_clean_cohort_raises_nothing(site, seed):
    hospital = ("north", "south", "east", "west")[seed % 4]
    table = cohort((30, 100, 300)[seed % 3], seed=seed, hospital=hospital, visits=1 + seed % 2)
    gaps = np.random.default_rng(seed).random(len(table)) < 0.3
    assert found(site, table.assign(iop=table["iop"].mask(gaps))) == set()


def test_a_column_measured_only_in_the_sick_leaks_even_if_labels_come_apart(site):
    table = CLEAN.assign(field_md=CLEAN["field_md"].where(CLEAN["label"] == 1))
    assert found(site, table.drop(columns=["label", "label_disc", "label_field"])) == set()
    assert found(site, table[["patient", "eye", "label"]], name="labels.csv") == {("missingness_leak", "field_md")}
    assert leaking_columns(site.store.exams(), ["iop", "field_md"]) == ["field_md"]
    assert [finding.field for finding in site.store.findings()] == ["field_md"]


def test_repeat_visits_add_no_evidence_and_take_none_away():
    once = pd.DataFrame({"label": np.arange(40) % 2, "draw": np.arange(40)})
    once["iop"] = np.where(once["label"], 20.0, np.nan)
    assert leaking_columns(pd.concat([once] * 12), ["iop"]) == ["iop"]
    assert leaking_columns(pd.concat([once.head(6)] * 12), ["iop"]) == []


def test_the_labels_of_test_patients_decide_nothing(site):
    tested = splits.parts(site.store.identities.draws(CLEAN["patient"].astype(str))) == splits.TEST
    table = CLEAN[["patient", "eye", "date"]].assign(label=CLEAN["label"].where(tested), age=CLEAN["age"])
    assert (
        found(site, table.assign(field_md=-CLEAN["field_md"].clip(-4, 4), iop=CLEAN["iop"].where(CLEAN["label"] == 1)))
        == set()
    )


@pytest.mark.parametrize("beside", [[], ["field_psd"], ["label"]])
def test_the_opposite_sign_is_left_out_until_it_is_stated(site, beside):
    defect = -CLEAN["field_md"] / (8 if beside else 1)
    table = CLEAN[["patient", "eye", *beside]].assign(field_md=defect)
    assert found(site, table) == {("sign", "field_md")}
    assert "field_md" not in site.store.exams()
    assert (
        found(site, table, source="[columns]\npatient='patient'\nfield_md = { column = 'field_md', scale = -1 }")
        == set()
    )
    assert site.store.exams()["field_md"].sum() == pytest.approx(-defect.sum())


def test_an_octopus_export_is_doubted_on_a_single_row(site):
    assert kinds(load(site, "ID;EYE;MD;SLV\n1;OD;2,5;3,1\n")) == {("sign", "field_md")}


def test_a_reversed_label(site):
    assert found(site, CLEAN.assign(label=1 - CLEAN["label"])) == {("sign", "label")}


@pytest.mark.parametrize(
    ("name", "factor"), [("corneal_thickness", 1e-3), ("iop", 0.1333), ("field_vfi", 0.01), ("cup_disc_vertical", 100)]
)
def test_another_unit_is_left_out(site, name, factor):
    assert found(site, CLEAN.assign(**{name: CLEAN[name] * factor})) == {("unit", name)}
    assert name not in site.store.exams()


def test_a_clinic_of_high_pressures_keeps_them(site):
    assert found(site, CLEAN.assign(iop=CLEAN["iop"] + 14)) == set()
    assert site.store.exams()["iop"].median() > 28


def test_a_device_that_reads_higher(site):
    other = CLEAN["patient"].isin(CLEAN["patient"].unique()[::2])
    table = CLEAN.assign(device=np.where(other, "B", "A"))
    assert found(site, table) == set()
    assert found(site, table.assign(rnfl_average=table["rnfl_average"] + 14 * other), replace=True) == {
        ("device_shift", "rnfl_average")
    }


def test_a_small_shift_shows_where_the_same_eyes_were_on_both_devices(site):
    eyes = CLEAN[["patient", "eye", "rnfl_average"]].head(60)
    retest = eyes["rnfl_average"] + np.random.default_rng(0).normal(8, 3, len(eyes))
    table = pd.concat([eyes.assign(device="A"), eyes.assign(device="B", rnfl_average=retest)])
    assert found(site, table) == {("device_shift", "rnfl_average")}


@pytest.mark.parametrize(("trait", "words"), [({"size": (60, 40)}, "size"), ({"level": 150}, "colour"), ({}, None)])
def test_image_shortcuts(site, tmp_path, trait, words):
    table = photos(tmp_path, [noise(seed, **trait if seed % 2 else {}) for seed in range(60)])
    report = load(site, table.assign(label=table.index % 2).to_csv(index=False))
    assert [(one.kind, one.message.split()[1]) for one in report.findings] == ([("shortcut", words)] if words else [])


def test_copied_rows_share_a_split(site):
    table = pd.concat([CLEAN, CLEAN.head(1).assign(patient="copy")])
    assert found(site, table) == {("duplicate", "row")}
    assert site.store.exams()["draw"].nunique() == CLEAN["patient"].nunique()


def test_a_short_row_is_a_copy_only_under_the_same_eye(site):
    table = CLEAN[["patient", "eye", "iop", "corneal_thickness", "field_md"]]
    assert found(site, pd.concat([table, table.head(1).assign(patient="other")])) == set()
    assert found(site, pd.concat([table, table.head(1)])) == {("duplicate", "row")}


def test_a_shared_photo_joins_new_patients_and_never_moves_a_known_one(site, tmp_path):
    def draws():
        return {site.store.clinic_id(one.patient): one.draw for one in site.store.exams().itertuples()}

    assert found(site, photos(tmp_path, [noise(0), noise(0), noise(1)], list("abc"))) == {("duplicate", "photo")}
    before = draws()
    assert before["a"] == before["b"] != before["c"]
    report = load(site, photos(tmp_path, [noise(1), noise(0)], list("dc")).to_csv(index=False), "later.csv")
    assert draws() == before | {"d": before["c"]}
    assert site.store.exams(site.store.pseudonym("c"))["photo"].count() == 1
    assert "Left out" in report.findings[0].message
