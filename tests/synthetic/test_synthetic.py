import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from glaucofed.simulation.runner import build_sites
from glaucofed.synthetic import (
    BIOMARKERS,
    CAMERAS,
    DEFINITIONS,
    HOSPITALS,
    LINKS,
    cohort,
    draw_fundus,
    truth,
    write_consortium,
    write_source,
)
from glaucofed_clients.ingest import import_file
from glaucofed_clients.photos.prepare import prepare
from glaucofed_clients.site import Site
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.config import load
from glaucofed_common.errors import InputError
from glaucofed_common.runfile import Run


@pytest.fixture(scope="module")
def large():
    return cohort(3000, eyes=1)


def held_out_auc(features, labels):
    features, half = scale(features), len(labels) // 2
    model = LogisticRegression().fit(features[:half], labels[:half])
    return roc_auc_score(labels[half:], model.decision_function(features[half:]))


def test_the_seed_and_the_hospital_fix_a_cohort():
    pd.testing.assert_frame_equal(cohort(20, 1, visits=2), cohort(20, 1, visits=2))
    assert not cohort(20, 1).iop.equals(cohort(20, 2).iop)
    assert cohort(20, 1).iop.equals(cohort(20, 1, biomarkers=["iop"]).iop)
    assert not set(cohort(20).patient) & set(cohort(20, hospital="south").patient)


@pytest.mark.parametrize("hospital", HOSPITALS)
def test_values_are_possible_and_prevalence_is_the_hospitals(hospital):
    table = cohort(1500, hospital=hospital, visits=2)
    for name in BIOMARKERS:
        assert table[name].between(CATALOGUE[name].low, CATALOGUE[name].high).all(), name
    assert table.label.mean() == pytest.approx(HOSPITALS[hospital].prevalence, abs=0.03)


def test_every_measured_biomarker_of_the_catalogue_is_there():
    assert set(BIOMARKERS) == {name for name, entry in CATALOGUE.items() if entry.category != "vessel"}


def test_arithmetic_biomarkers_are_arithmetic(large):
    assert np.allclose(large.rim_area, large.disc_area * (1 - large.cup_disc_area))
    for name, formula in DEFINITIONS.items():
        assert np.allclose(large[name], large.eval(formula)), name


def test_beyond_damage_only_the_planted_links_join_categories(large):
    names = [name for name in BIOMARKERS if name not in DEFINITIONS]
    damage = np.vander(truth(3000, eyes=1).table_damage, 3)
    rest = large[names] - damage @ np.linalg.lstsq(damage, large[names])[0]
    strong = {
        (*sorted([first, second]), np.sign(correlation))
        for (first, second), correlation in rest.corr().stack().items()
        if abs(correlation) > 0.4 and CATALOGUE[first].category != CATALOGUE[second].category
    }
    assert strong == {(*sorted([link.source, link.target]), np.sign(link.correlation)) for link in LINKS}


def test_the_diagnosis_is_learnable_and_each_kind_of_data_adds_to_it(large):
    hidden = truth(3000, eyes=1)
    parts = [large[list(BIOMARKERS)], hidden[["cup"]], hidden[["vessel_loss"]]]
    alone = [held_out_auc(part, large.label) for part in parts]
    assert 0.85 < alone[0] < 0.92
    assert min(alone) > 0.8
    assert held_out_auc(pd.concat(parts, axis=1), large.label) > max(alone) + 0.03


def test_eyes_only_get_worse_over_dated_visits():
    hidden = truth(200, visits=5)
    for _, eye in hidden.groupby(["patient", "eye"]):
        assert all(eye[name].is_monotonic_increasing for name in ("date", "age", "label", "cup", "vessel_loss"))
    assert (hidden.groupby(["patient", "eye"]).label.nunique() == 2).any()


def test_disease_widens_the_cup_and_thins_the_vessels():
    healthy, ill = draw_fundus(1, cup=0.3, vessel_loss=0.1), draw_fundus(1, cup=0.8, vessel_loss=0.9)
    assert ill.vessels.sum() < 0.6 * healthy.vessels.sum()
    assert (ill.image[..., 2] > 130).sum() > 4 * (healthy.image[..., 2] > 130).sum()


@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("eye", ["right", "left"])
def test_a_drawing_passes_the_quality_check_and_has_its_disc_where_it_says(camera, eye):
    drawing = draw_fundus(5, camera=camera, eye=eye)
    x, y, radius = drawing.disc
    found, border = prepare(drawing.image).disc, 0.02 * len(drawing.image)
    assert np.hypot(found.x + border - x, found.y + border - y) < radius / 2


def test_the_consortium_imports_without_a_finding(tmp_path):
    run = load(Run, write_consortium(tmp_path, patients=80, photographed=30, visits=1, size=128))
    sites = build_sites(run, tmp_path, tmp_path / "out")
    assert run.synthetic
    assert len({tuple(site.exams().dropna(axis=1, how="all")) for site in sites}) == 3
    for site in sites:
        assert len(site.exams()) == 160
        assert not site.store.findings()


def test_cohorts_drawn_into_two_folders_make_one_source(tmp_path):
    table = pd.concat(cohort(1, seed, folder=f"{tmp_path}/{seed}", size=96) for seed in range(2))
    site = Site.create(tmp_path / "north", "north", salt="north")
    import_file(site, write_source(table, f"{tmp_path}/both.toml"))
    assert site.exams().photo.nunique() == 4


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(InputError, match="did you mean 'rnfl_average'"):
        cohort(5, biomarkers=["rnfl_avg"])
    with pytest.raises(InputError, match="did you mean 'south'"):
        cohort(5, hospital="sout")
    with pytest.raises(InputError, match="'left'"):
        draw_fundus(eye="OS")
