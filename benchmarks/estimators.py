"""Fit and predict of both estimators beside scikit-learn's MLP, on a synthetic table and on one ten times as long.

The baseline has the same hidden layers behind an imputer and a scaler, and is otherwise as it comes. It trains by
epochs, and ours for a fixed number of steps, so each side's AUC on other patients is given too. `ratio` is for the
MLP's fit on the larger table.
"""

import warnings

import numpy as np
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import seconds
from glaucofed import MLPClassifier, TriLSTMClassifier
from glaucofed.synthetic import cohort

COLUMNS = (
    *("iop", "corneal_thickness", "heart_rate", "field_md", "field_psd", "rnfl_superior", "rnfl_inferior"),
    *("gcc_superior", "gcc_inferior", "cup_disc_vertical", "disc_area", "cup_volume"),
)
GAPS = 0.1


def run(patients="250") -> dict:
    baseline = neural_network.MLPClassifier((20, 10), random_state=0)
    models = {
        "mlp": MLPClassifier(random_state=0),
        "tri_lstm": TriLSTMClassifier(random_state=0),
        "scikit_learn": make_pipeline(SimpleImputer(), StandardScaler(), baseline),
    }
    found = {}
    for size, count in ("usual", int(patients)), ("ten_times", 10 * int(patients)):
        training, test = table(count, 0), table(count, 1)
        found[size] = {"rows": len(test[0])} | {name: measure(one, training, test) for name, one in models.items()}
    ours, theirs = (found["ten_times"][name]["fit_s"] for name in ("mlp", "scikit_learn"))
    return {"ours_s": ours, "baseline_s": theirs, "ratio": round(theirs / ours, 2), **found}


def table(patients, seed):
    eyes = cohort(patients, seed, biomarkers=COLUMNS)
    values = eyes[list(COLUMNS)]
    return values.mask(np.random.default_rng(seed).random(values.shape) < GAPS), eyes["label"]


def measure(model, training, test):
    """The quicker of two fits, and of five predictions: a first call also loads modules."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = min(seconds(lambda: model.fit(*training)) for _ in range(2))
    predict = min(seconds(lambda: model.predict_proba(test[0])) for _ in range(5))
    auc = roc_auc_score(test[1], model.predict_proba(test[0])[:, 1])
    return {"fit_s": round(fit, 3), "predict_s": round(predict, 4), "auc": round(auc, 3)}
