import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas import DataFrame

from glaucofed_clients.nodes.tabular.predict import predict
from glaucofed_clients.nodes.tabular.table import PADDING, read_table
from glaucofed_common import scoring
from glaucofed_common.preferences import Preference
from tests.tabular.builders import small_mlp

MATRIX = {"field_md": {"rnfl_average": 0.7}, "rnfl_average": {"field_md": 0.7}}


@given(st.integers(0, 1000))
def test_estimates_are_the_ridge_solution_for_each_row(seed):
    rng = np.random.default_rng(seed)
    correlation = np.corrcoef(rng.normal(size=(8, 3)) @ rng.normal(size=(3, 50)) + rng.normal(size=(8, 50)))
    z = np.where(rng.random((5, 8)) < 0.5, np.nan, rng.uniform(-1, 1, (5, 8)))
    for row, filled in zip(z, scoring.complete(z, correlation), strict=True):
        seen = ~np.isnan(row)
        slopes = np.linalg.solve(correlation[seen][:, seen] + scoring.RIDGE * np.eye(seen.sum()), row[seen])
        assert filled == pytest.approx(np.where(seen, row, correlation[:, seen] @ slopes), abs=1e-4)


def test_a_neutral_preference_reproduces_the_plain_model_exactly():
    neutral = Preference(matrix={"iop": {"field_md": 0.0}}, weight={"iop": 1.0})
    assert scoring.score(small_mlp(preference=neutral), {"iop": 28}) == scoring.score(small_mlp(), {"iop": 28})


def test_the_matrix_acts_only_where_something_is_missing():
    plain, preferred = small_mlp(), small_mlp(preference=Preference(matrix=MATRIX))
    whole = {"iop": 20, "field_md": -9, "rnfl_average": 60}
    assert scoring.score(preferred, whole) == scoring.score(plain, whole)
    estimated = {"field_md": -10, "rnfl_average": 88 - 18 * 0.7 / (1 + scoring.RIDGE)}
    assert scoring.score(preferred, {"field_md": -10}) == pytest.approx(scoring.score(plain, estimated))


def test_being_measured_says_nothing():
    assert scoring.score(small_mlp(), {"iop": 25, "field_md": -4}) == scoring.score(small_mlp(), {"iop": 25})


def test_a_contribution_is_the_change_in_log_odds_from_the_average_value():
    model, reading = small_mlp(), {"iop": 30, "field_md": -4, "heart_rate": 70}
    risks = np.array([scoring.score(model, reading), scoring.score(model, reading | {"iop": 17})])
    expected = -np.diff(np.log(risks / (1 - risks)))[0]
    assert scoring.contributions(model, reading) == pytest.approx({"iop": expected, "field_md": 0})


def test_predict_scores_each_row_as_a_device_does_and_says_when_it_cannot():
    model = small_mlp(("age", "field_md", "rnfl_average"), Preference(matrix=MATRIX, weight={"age": 0.5}))
    readings = [{"age": 70, "field_md": -8}, {"rnfl_average": 1e6}, {"age": 50}, {"iop": 30}]
    found = predict(model, DataFrame(readings, index=[7, 3, 5, 1]))
    assert list(found["risk"][:2]) == pytest.approx([scoring.score(model, reading) for reading in readings[:2]])
    assert found["risk"][2:].isna().all() and all(scoring.score(model, reading) is None for reading in readings[2:])
    assert scoring.score(small_mlp(("age",)), readings[2]) is not None
    assert list(found["note"] != "") == [False, False, True, True]
    assert predict(model, DataFrame({"age": []})).empty


def test_an_mlp_predicts_without_torch():
    modules = "glaucofed_clients.nodes.tabular.predict, glaucofed_common.settings.mlp"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_difference_needs_both_eyes_at_one_visit():
    exams = DataFrame(
        {
            "patient": ["a", "a", "a", "b", "c", "c"],
            "eye": ["right", "left", "right", "right", "left", "right"],
            "date": ["2020-01-01", "2020-01-01", "2021-01-01", "2020-01-01", None, None],
            "day": [0, 0, 366, 0, np.nan, np.nan],
            "iop": [20, 15, 30, 12, 18, 14],
        }
    )
    np.testing.assert_equal(read_table(exams, ["iop_right_minus_left"]).values[:, 0], [5, 5, np.nan, np.nan, -4, -4])


def test_series_are_ordered_and_cut_into_windows():
    table = read_table(DataFrame({"series": [5, 9, 5, 5], "day": [730.5, 0, 0, 365.25], "iop": 15.0}), ["iop"])
    assert table.windows(2).tolist() == [[2, 3], [0, PADDING], [1, PADDING]]
    assert table.elapsed.tolist() == [1, 0, 0, 1]
    assert [block.tolist() for block in table.series(True, 100)] == [[[1]], [[2, 3, 0]]]
