import numpy as np
import pytest
from scipy import stats

from glaucofed_common.ranking import rank, sum_specs

NAMES = ("a", "b", "c")


def site_sums(aucs, patients=100, error=0.01, balanced=None):
    """One site's terms, for the entrants that it holds."""
    sums = {name: np.zeros(spec.shape) for name, spec in sum_specs(len(NAMES), 1).items()}
    for first, auc in aucs.items():
        for second in aucs:
            at = NAMES.index(first), NAMES.index(second)
            sums["patients"][at], sums["auc"][at] = patients, patients * auc
            sums["variance"][at] = (patients * error) ** 2
            if folds := (balanced or {}).get(first):
                sums["balanced"][at] = patients * np.array([1, 4, np.mean(folds), patients * np.var(folds, ddof=1)])
    return sums


def ranked(*sites, alike=()):
    lines, pairs = rank(NAMES, ["5x3"], {name: sum(site[name] for site in sites) for name in sites[0]}, alike)
    return lines, {pair.first + pair.second: pair for pair in pairs}


def test_a_set_gains_nothing_from_being_held_at_an_easy_site():
    lines, pairs = ranked(site_sums({"a": 0.95, "b": 0.93}), site_sums({"a": 0.70, "c": 0.78}))
    assert [line["name"] for line in lines] == ["c", "a", "b"]
    assert lines[2]["auc"]["value"] == pytest.approx(0.93)
    assert pairs["ca"].difference.value == pytest.approx(0.08)
    assert pairs["cb"].difference is None
    assert pairs["cb"].verdict.startswith("Not compared")


def test_sites_are_weighted_by_patients():
    lines, _ = ranked(site_sums({"a": 0.9}, 300, 0.02), site_sums({"a": 0.7}, 100, 0.04))
    (auc,) = (line["auc"] for line in lines)
    assert auc["value"] == pytest.approx(0.85)
    assert auc["high"] - auc["value"] == pytest.approx(1.966 * np.hypot(0.75 * 0.02, 0.25 * 0.04), rel=1e-3)


def test_holms_correction_decides_and_an_undecided_pair_is_not_called_equal():
    _, pairs = ranked(site_sums({"a": 0.843, "b": 0.821, "c": 0.8}))
    assert pairs["ac"].differ
    assert pairs["ac"].p_adjusted == pytest.approx(3 * pairs["ac"].p)
    assert pairs["ab"].p < 0.05 < pairs["ab"].p_adjusted == pairs["bc"].p_adjusted
    assert not pairs["ab"].differ
    assert pairs["ab"].verdict.startswith("Undecided: +0.002 to +0.042")


def test_a_pair_that_is_not_tested_costs_the_others_no_power():
    _, pairs = ranked(site_sums({"a": 0.843, "b": 0.843, "c": 0.8}), alike=[("a", "b")])
    assert pairs["ab"].p is None
    assert pairs["ac"].p_adjusted == pytest.approx(2 * pairs["ac"].p)


def test_the_papers_statistics_stand_beside_ours():
    balanced = {"a": [0.8, 0.82, 0.79, 0.81], "b": [0.7, 0.72, 0.69, 0.73]}
    lines, pairs = ranked(site_sums({"a": 0.85, "b": 0.84}, balanced=balanced))
    assert lines[0]["paper_auc"] == pytest.approx({"value": 0.805, "sd": np.std(balanced["a"], ddof=1)})
    assert pairs["ab"].paper_p == pytest.approx(stats.ttest_ind(*balanced.values()).pvalue)
    assert pairs["ab"].paper_differ
    assert not pairs["ab"].differ
