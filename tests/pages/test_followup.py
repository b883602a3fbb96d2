from dataclasses import replace

import pandas as pd
import pytest

from glaucofed_clients.assess import assess
from glaucofed_clients.clinic import wording
from glaucofed_clients.clinic.followup import FollowUp
from glaucofed_clients.clinic.worklist import Worklist
from glaucofed_clients.records import Measurement
from tests.pages.clinics import clinic_site, facts, visits
from tests.sites import make_site
from tests.tabular.builders import small_mlp


def listed(worklist, site, patient):
    eyes, _ = worklist.eyes()
    return eyes[(eyes["patient"] == site.store.pseudonym(patient)) & (eyes["side"] == "right")]


@pytest.mark.parametrize(
    ("patient", "side", "alerts"),
    [
        ("fast", "right", {"fast_progression"}),
        ("fast", "left", set()),
        ("slow", "right", {"progression"}),
        ("pressure", "right", {"high_iop"}),
        ("away", "right", {"overdue"}),
        ("switched", "right", set()),
    ],
)
def test_alerts(site, patient, side, alerts):
    assert set(facts(site, patient, side).alerts) - {"high_risk"} == alerts


def test_a_site_sets_its_own_limits(tmp_path):
    site = clinic_site(tmp_path, model=False)
    site.save_section("follow_up", FollowUp(high_iop=30, overdue_months=24, fast_field_loss=0.5))
    assert [facts(site, patient).alerts for patient in ("pressure", "away", "slow")] == [[], [], ["fast_progression"]]


def test_visits_known_only_by_number_get_no_yearly_rate(tmp_path):
    numbered = visits("p", field_md=(0, -3)).drop(columns="date").assign(visit=range(1, 9))
    eye = facts(make_site(tmp_path, "north", numbered), "p")
    assert (eye.trends, eye.alerts, eye.visits[-1].when) == ({}, [], "visit 8")


def test_of_undated_examinations_the_highest_risk_is_shown(tmp_path):
    site = make_site(tmp_path, "north", visits("p", field_md=[-1, -9, -20, 2, 0, -5, -3, -4]).drop(columns="date"))
    site.models.publish(small_mlp())
    eye = facts(site, "p")
    assert eye.risk.value == assess(small_mlp(), site.store.exams())["risk"].max()
    assert not eye.trends


def test_a_second_model_assesses_what_the_first_cannot(tmp_path):
    site = clinic_site(tmp_path)
    site.models.publish(small_mlp(["corneal_thickness"], name="thickness"))
    assert (facts(site, "fast").risk.task, facts(site, "cornea", "left").risk.task) == ("diagnosis", "thickness")


def test_the_list_shows_a_change_at_once(tmp_path):
    site = clinic_site(tmp_path)
    worklist = Worklist(site)
    assert not worklist.eyes()[1]
    while worklist.step():
        pass

    site.store.put_measurements([Measurement("away", "right", pd.Timestamp.now(), "tonometer", {"iop": 34})])
    site.store.set_label(facts(site, "slow").visits[-1].exam, 1)
    for _ in "before the thread takes it in", "and after":
        assert listed(worklist, site, "away")[["iop", "risk"]].values.tolist() == [[34, facts(site, "away").risk.value]]
        assert listed(worklist, site, "slow")["label"].tolist() == [1]
        assert worklist.eyes()[1]
        worklist.step()

    site.store.erase("pressure")
    worklist.step()
    assert listed(worklist, site, "pressure").empty


def test_the_list_never_shows_the_risk_of_a_replaced_model(tmp_path):
    site = clinic_site(tmp_path)
    worklist = Worklist(site)
    worklist.step()
    before = listed(worklist, site, "fast")["risk"].item()
    site.models.publish(small_mlp(seed=1))
    assert listed(worklist, site, "fast")["risk"].isna().all()
    worklist.step()
    assert listed(worklist, site, "fast")["risk"].item() == pytest.approx(facts(site, "fast").risk.value)
    assert before != pytest.approx(facts(site, "fast").risk.value)


def test_a_model_that_fails_is_named_in_the_list_and_stops_nothing(tmp_path):
    site = clinic_site(tmp_path)
    site.models.publish(replace(small_mlp(), weights={}))
    worklist = Worklist(site)
    assert not worklist.step()
    assert listed(worklist, site, "fast")["note"].item() == "the model failed; see the site's log"


def test_a_low_risk_from_a_thinner_visit_names_the_earlier_high_one(tmp_path):
    model = small_mlp()
    weights = {name: 0 * tensor for name, tensor in model.weights.items()}
    weights["linear"] += [1, -1, -1]
    last_without = {"field_md": [-20] * 7 + [None], "rnfl_average": [50] * 7 + [None], "iop": (10, 0)}
    recovered = {"field_md": [-20] * 7 + [1], "rnfl_average": [50] * 7 + [110], "iop": (10, 0)}
    site = make_site(tmp_path, "north", pd.concat([visits("thin", **last_without), visits("full", **recovered)]))
    site.models.publish(replace(model, weights=weights))
    thin, full = facts(site, "thin"), facts(site, "full")
    assert not thin.risk.high and not full.risk.high
    earlier = thin.visits[-2]
    assert f"than on {earlier.when}, when the risk was {wording.percent(earlier.risk.value)}" in wording.risk(thin)[2]
    assert "Less was measured" not in " ".join(wording.risk(full))


def test_a_blood_pressure_reading_does_not_become_the_eyes_risk(tmp_path):
    missing = {name: [value] * 7 + [None] for name, value in (("iop", 30), ("field_md", -9), ("rnfl_average", 60))}
    site = make_site(tmp_path, "north", visits("p", systolic_pressure=(130, 0), **missing))
    site.models.publish(small_mlp(["iop", "field_md", "rnfl_average", "systolic_pressure"]))
    eye = facts(site, "p")
    assert (len(eye.visits), eye.risk.exam) == (8, eye.visits[-2].exam)
