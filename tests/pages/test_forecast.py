import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.forecast_scores import flagged, grape_forecasts
from glaucofed_clients.clinic.forecast import COURSES, fit_lines, forecast

COURSE = COURSES["field_md"]
YEARS = np.arange(8) / 2
NOISE = np.random.default_rng(0).normal(size=8)


def line(values, devices=None, years=YEARS):
    devices = np.array(devices or [None] * len(values))
    return fit_lines(np.zeros(len(values)), devices, years[: len(values)], np.array(values, float), COURSE).iloc[0]


def test_the_rate_is_least_squares_with_its_t_interval():
    fitted, reference = line(NOISE - 2 * YEARS), stats.linregress(YEARS, NOISE - 2 * YEARS)
    margin = stats.t.ppf(0.975, 6) * reference.stderr
    assert list(fitted[["low", "rate", "high"]]) == pytest.approx(reference.slope + np.array([-margin, 0, margin]))
    assert fitted["progressing"]


@given(step=st.floats(-20, 20), switch=st.integers(1, 7), first=st.sampled_from(["old", None]))
def test_a_step_between_devices_changes_no_rate_and_moves_the_forecast_with_it(step, switch, first):
    devices = [first] * switch + ["new"] * (8 - switch)
    level, stepped = line(NOISE, devices), line(NOISE + step * (np.arange(8) >= switch), devices)
    assert list(stepped[["low", "rate", "high"]]) == pytest.approx(list(level[["low", "rate", "high"]]), abs=1e-6)
    assert not stepped["progressing"]
    assert forecast(stepped, 6, COURSE).value == pytest.approx(forecast(level, 6, COURSE).value + step, abs=1e-6)


@pytest.mark.parametrize(
    "fitted",
    [line([0, -5]), line([0, -5, -10], ["a", "b", "c"]), line([0, -2, -4, -6], years=np.arange(4) / 52)],
    ids=["two visits", "a new device each time", "retests within a month"],
)
def test_too_little_follow_up_gives_no_rate(fitted):
    assert np.isnan(fitted["rate"])
    assert not fitted["progressing"]


def test_three_rounded_readings_on_a_line_prove_nothing():
    assert not line([0, -1, -2])["progressing"]


def test_a_forecast_trusts_many_visits_and_doubts_two():
    assert forecast(line(-2 * YEARS), 5.5, COURSE).value == pytest.approx(-11, abs=0.2)
    doubted = forecast(line([0, -2]), 2.5, COURSE)
    assert -4 < doubted.value < -1  # the straight line gives -10


def test_retested_fields_raise_few_false_alarms_and_a_planted_loss_is_found(real_data):
    assert flagged(real_data, loss=0) <= 0.05
    assert flagged(real_data, loss=1) >= 0.8


def test_the_interval_covers_grape(real_data):
    assert 0.85 <= grape_forecasts(real_data)["covered"].mean() <= 0.95
