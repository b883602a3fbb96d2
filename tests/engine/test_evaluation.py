import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from glaucofed_clients.nodes.flow import flow
from glaucofed_common import splits
from glaucofed_common.evaluation import evaluate, evaluate_means


def eyes(seed, patients=80, signal=1.0):
    rng = np.random.default_rng(seed)
    label = np.repeat(rng.random(patients) < 0.4, 2).astype(float)
    risk = 1 / (1 + np.exp(-(signal * (2 * label - 1) + np.repeat(rng.normal(size=patients), 2))))
    draw = np.repeat(rng.integers(2**62, size=patients), 2)
    return pd.DataFrame({"draw": draw, "label": label, "age": rng.integers(30, 90, 2 * patients)}), risk


@given(st.integers(0, 999), st.integers(1, 4))
def test_metrics_agree_with_scikit_learn_also_with_ties(seed, digits):
    exams, risk = eyes(seed)
    label, risk = exams["label"], risk.round(digits)
    results, called = evaluate(exams, {"alone": risk}, {"alone": 0.4}), risk >= 0.4
    false_positive, true_positive, _ = metrics.roc_curve(label, risk, drop_intermediate=False)
    expected = {
        "auc": metrics.roc_auc_score(label, risk),
        "sensitivity_at_95": true_positive[false_positive <= 0.05].max(),
        "precision": metrics.precision_score(label, called),
        "recall": metrics.recall_score(label, called),
        "specificity": metrics.recall_score(label, called, pos_label=0),
        "f1": metrics.f1_score(label, called),
        "accuracy": metrics.accuracy_score(label, called),
        "brier": metrics.brier_score_loss(label, risk),
    }
    assert {name: results[f"alone/{name}"].value for name in expected} == pytest.approx(expected)


@given(st.integers(0, 999), st.integers(1, 4))
def test_out_of_fold_the_auc_is_scikit_learns_within_folds_weighted_by_their_pairs(seed, digits):
    exams, risk = eyes(seed, patients=200)
    label, folds = exams["label"].to_numpy(), np.array([splits.folds(exams["draw"], 4, repeat) for repeat in (0, 1)])
    risks = (risk / (1 + folds)).round(digits)  # each fold's model has a level of its own
    expected = [
        np.average(
            [metrics.roc_auc_score(label[fold == k], scores[fold == k]) for k in range(4)],
            weights=[label[fold == k].sum() * (1 - label[fold == k]).sum() for k in range(4)],
        )
        for scores, fold in zip(risks, folds, strict=True)
    ]
    assert evaluate(exams, {"alone": risks}, folds=folds)["alone/auc"].value == pytest.approx(np.mean(expected))


def test_a_model_that_learns_only_the_prevalence_scores_one_half_out_of_fold():
    exams, _ = eyes(0)
    folds = splits.folds(exams["draw"], 5)
    risk = np.array([exams["label"][folds != fold].mean() for fold in folds])
    assert metrics.roc_auc_score(exams["label"], risk) < 0.45
    assert evaluate(exams, {"alone": risk[None]}, folds=folds[None])["alone/auc"].value == 0.5


def test_intervals_resample_patients_not_rows():
    exams, risk = eyes(0)
    once = evaluate(exams, {"alone": risk})["alone/auc"]
    copied = evaluate(pd.concat([exams] * 10), {"alone": np.tile(risk, 10)})["alone/auc"]
    assert (copied.low, copied.high, copied.patients) == pytest.approx((once.low, once.high, 80))


def test_intervals_cover_one_half_where_there_is_no_signal():
    found = [evaluate(exams, {"alone": risk})["alone/auc"] for exams, risk in (eyes(s, signal=0) for s in range(200))]
    assert 0.91 <= np.mean([auc.low <= 0.5 <= auc.high for auc in found]) <= 0.99


def test_gains_are_paired_on_the_rows_that_both_arms_scored():
    exams, risk = eyes(1)
    results = evaluate(exams, {"federated": risk, "alone": np.where(exams["age"] < 60, risk / 2, np.nan)})
    gain = results["gain/alone"]
    assert (gain.value, gain.low, gain.high) == (0, 0, 0)
    young = exams["age"] < 50
    assert results["subgroups/age/under 50/auc"].value == pytest.approx(
        metrics.roc_auc_score(exams["label"][young], risk[young])
    )


@pytest.mark.parametrize("rows", [0, 6])
def test_one_class_or_no_rows_give_a_reason(rows):
    exams, risk = eyes(0)
    auc = evaluate(exams.assign(label=1.0)[:rows], {"federated": risk[:rows], "alone": risk[:rows]})["federated/auc"]
    assert (auc.value, auc.reason) == (None, "too few cases of one class")


def test_means_and_their_gain():
    results = evaluate_means([1, 1, 2, 3], {"federated": [0.8, 0.6, 0.7, 0.9], "alone": [0.7, 0.5, 0.6, 0.8]}, "dice")
    assert results["federated/dice"].value == pytest.approx(0.75)
    assert results["gain/alone"].low == pytest.approx(0.1)


def test_a_count_stands_on_those_it_leaves_out_too():
    exams = pd.DataFrame({"draw": range(50), "label": [1.0] * 48 + [0.0] * 2, "declared_here": 3.0})
    results = flow(exams, [True] * 50)
    assert results["cohort/declared_here/mean"].value == 3
    positive = results["flow/positive_patients"]
    assert (positive.value, positive.patients) == (48, 2)


def test_splits_have_their_sizes_and_fold_zero_is_the_test_set():
    draws = np.random.default_rng(0).integers(2**62, size=20_000)
    part = splits.parts(draws)
    assert [(part == name).mean() for name in (splits.TEST, splits.VALIDATION)] == pytest.approx([0.2, 0.15], abs=0.01)
    assert ((splits.folds(draws, 5) == 0) == (part == splits.TEST)).all()
    assert (splits.folds(draws, 5) == splits.folds(draws, 5, repeat=1)).mean() == pytest.approx(0.2, abs=0.01)


def test_two_patients_of_a_class_give_no_interval():
    exams = pd.DataFrame({"draw": range(12), "label": [1.0] * 2 + [0.0] * 10})
    auc = evaluate(exams, {"alone": np.linspace(1, 0, 12)})["alone/auc"]
    assert (auc.value, auc.low, auc.high) == (1, None, None)
