from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from glaucofed_clients.nodes.tabular.adaptation import adapt, baseline
from glaucofed_clients.nodes.tabular.regression import Regression
from glaucofed_clients.nodes.tabular.study import with_tests
from glaucofed_clients.nodes.tabular.table import read_table
from glaucofed_common.scoring import adapted, sigmoid
from tests.tabular.builders import eyes

NAMES = ["iop", "field_md", "rnfl_average"]


def study_of(frame, training):
    return with_tests(read_table(frame.assign(draw=frame.index), NAMES), (frame.index >= training)[None])


def test_the_baseline_is_scikit_learns_logistic_regression():
    frame = eyes(120)
    reference = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(frame[NAMES][:80], frame.label[:80])
    assert baseline(study_of(frame, 80), 0) == pytest.approx(reference.decision_function(frame[NAMES]), abs=1e-3)


def test_held_out_coefficients_are_close_to_a_refit_without_the_patient():
    rng = np.random.default_rng(0)
    x, patient = rng.normal(size=(120, 3)), np.arange(120) % 60
    labels = (rng.logistic(size=120) < x.sum(axis=1)).astype(float)
    regression = Regression(x, labels, np.ones(120), np.zeros(120), np.array([[1.0] * 3, [0.2] * 3]))
    fit = regression.fit()
    exact = np.stack([replace(regression, weights=1.0 * (patient != left)).fit() for left in range(60)], axis=1)
    error = regression.held_out(fit, patient)[:, :60] - exact
    assert np.abs(error).mean() < 0.1 * np.abs(fit[:, None] - exact).mean()


def test_many_patients_overrule_a_wrong_global_model_and_calibrate_it():
    frame = eyes(3000, shift=-1.5)
    study, wrong = study_of(frame, 600), 3 - 0.4 * frame["iop"].to_numpy()
    risks = sigmoid(adapted(adapt(study, 0, wrong, np.ones(3)), wrong, study.table.values))[600:]
    assert roc_auc_score(frame.label[600:], risks) > roc_auc_score(frame.label[600:], baseline(study, 0)[600:]) - 0.01
    assert risks.mean() == pytest.approx(frame.label[600:].mean(), abs=0.03)


def test_a_site_of_one_class_keeps_the_global_model():
    assert adapt(study_of(eyes(30).assign(label=1.0), 30), 0, np.zeros(30), np.ones(3)) == {}
