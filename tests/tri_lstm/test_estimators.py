import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from glaucofed.estimators import MLPClassifier, TriLSTMClassifier
from glaucofed.synthetic import cohort
from tests.guides import ROOT

COLUMNS = ["iop", "field_md", "rnfl_average", "cup_disc_vertical"]
QUICK = {"rounds": 2, "steps": 6, "random_state": 0}


@pytest.mark.parametrize("estimator", [MLPClassifier(**QUICK), TriLSTMClassifier(hidden=4, width=2, **QUICK)], ids=str)
def test_scikit_learns_checks(estimator):
    checks = [pair for pair in estimator_checks_generator(estimator) if "array_api" not in str(pair[1])]
    assert len(checks) > 40
    for instance, check in checks:
        check(instance)


@pytest.mark.parametrize("kind", [MLPClassifier, TriLSTMClassifier])
def test_a_frame_with_gaps_and_named_classes_cross_validates(kind):
    eyes = cohort(150, seed=1)
    table = eyes[COLUMNS].mask(np.random.default_rng(0).random((len(eyes), 4)) < 0.15).rename(columns={"iop": "label"})
    labels = eyes["label"].map({0: "healthy", 1: "sick"})
    scores = cross_val_score(kind(**QUICK), table, labels, groups=eyes["patient"], cv=GroupKFold(3), scoring="roc_auc")
    assert scores.mean() > 0.75


@pytest.mark.parametrize("kind", [MLPClassifier, TriLSTMClassifier])
def test_a_pipeline_is_searched_and_pickled(kind):
    eyes = cohort(40, seed=1)
    pipeline = Pipeline([("scale", StandardScaler()), ("model", kind(**QUICK))])
    search = GridSearchCV(pipeline, {"model__hidden": np.array([2, 5])}, cv=2, error_score="raise")
    risks = search.fit(eyes[COLUMNS], eyes["label"]).predict_proba(eyes[COLUMNS])
    assert search.best_estimator_["model"].hidden in (2, 5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(eyes[COLUMNS]), risks)


def test_a_column_whose_gaps_give_the_class_away_is_left_out_by_name():
    eyes = cohort(80, seed=1)
    table = eyes[COLUMNS].assign(ordered=eyes["iop"].where(eyes["label"] == 1), constant=1.0)
    with pytest.warns(UserWarning, match="left out of the model: ordered;"):
        model = MLPClassifier(**QUICK).fit(table, eyes["label"])
    np.testing.assert_array_equal(model.predict_proba(table), model.predict_proba(table.assign(ordered=np.nan)))


def test_after_a_failed_fit_the_earlier_model_is_gone():
    eyes = cohort(40, seed=1)
    model = MLPClassifier(**QUICK).fit(eyes[COLUMNS], eyes["label"])
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=1e6).fit(eyes[COLUMNS[1:]], eyes["label"])
    with pytest.raises(NotFittedError):
        model.predict(eyes[COLUMNS[1:]])


def test_visits_are_named_in_any_usual_way_and_reach_cross_validation():
    eyes = cohort(40, seed=1, visits=2).sample(frac=1, random_state=0)
    table, series, dates = eyes[COLUMNS], eyes[["patient", "eye"]], pd.to_datetime(eyes["date"])
    model = TriLSTMClassifier(**QUICK).fit(table, eyes["label"], series=series, days=dates)
    risks, since = model.predict_proba(table, eyes["patient"] + eyes["eye"], dates.astype(str)), dates - dates.min()
    for days in dates, dates.dt.date, since, since.dt.days.astype(object):
        np.testing.assert_array_equal(model.predict_proba(table, series, days), risks)

    with config_context(enable_metadata_routing=True):
        model.set_fit_request(groups=True, series=True, days=True).set_score_request(series=True, days=True)
        routed = {"groups": eyes["patient"], "series": series, "days": dates}
        assert cross_val_score(model, table, eyes["label"], cv=GroupKFold(2), params=routed).mean() > 0.6


def test_a_row_without_values_gets_the_prevalence():
    eyes = cohort(40, seed=1)
    model = MLPClassifier(**QUICK).fit(eyes[COLUMNS], eyes["label"])
    assert model.predict_proba(eyes[COLUMNS][:1] * np.nan)[0, 1] == pytest.approx(eyes["label"].mean())


def test_visits_reveal_a_loss_that_no_single_visit_shows():
    rng = np.random.default_rng(0)
    falling, last = rng.integers(2, size=600), rng.normal(85, 8, 600)
    eyes = pd.DataFrame({"eye": np.arange(600), "falling": falling})
    first = eyes.assign(rnfl=last + 12 * falling - 6, date="2020-01-01")
    visits = pd.concat([eyes.assign(rnfl=last, date="2022-01-01"), first], ignore_index=True)
    train, test = visits[visits["eye"] < 400], visits[visits["eye"] >= 400]
    model = TriLSTMClassifier(random_state=0).fit(
        train[["rnfl"]], train["falling"], series=train["eye"], days=train["date"]
    )
    later = (test["date"] == "2022-01-01").to_numpy()
    with_past = model.predict_proba(test[["rnfl"]], series=test["eye"], days=test["date"])[later, 1]
    without = model.predict_proba(test[["rnfl"]])[later, 1]
    assert roc_auc_score(test["falling"][later], with_past) > 0.9
    assert roc_auc_score(test["falling"][later], without) < 0.65


@pytest.mark.parametrize(
    ("settings", "arguments", "words"),
    [
        ({"recipe": "papr"}, {}, "did you mean 'paper'"),
        ({}, {"series": [0, 0, 1, 1]}, "both `series` and `days`"),
        ({}, {"series": [0, 0, 1, 1], "days": ["3/4/2020"] * 4}, "`days` holds text that is no date"),
        ({}, {"groups": ["a", None, "b", "b"]}, "`groups` has gaps"),
    ],
)
def test_a_mistake_is_named(settings, arguments, words):
    with pytest.raises(ValueError, match=words):
        TriLSTMClassifier(**settings).fit([[1], [2], [3], [4]], [0, 1, 0, 1], **arguments)


def test_the_manuals_example_runs_as_written():
    example, names = (ROOT / "docs" / "tri-lstm.md").read_text().split("```python\n")[1].split("```")[0], {}
    exec(example, names)
    assert roc_auc_score(names["y"], names["risks"]) > 0.8
