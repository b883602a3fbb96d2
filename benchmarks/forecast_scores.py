"""False alarms and power on retested fields, and forecasts of GRAPE's last visits."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import real_data
from glaucofed_clients.clinic.forecast import COURSES, fit_lines, forecast

COURSE = COURSES["field_mean_sensitivity"]
BLIND_SPOT = ["l26", "l35"]


def flagged(data: Path, loss: float, visits: int = 12, shuffles: int = 200) -> float:
    """The share of shuffled retest series, spaced half-yearly and with `loss` dB a year planted, that are flagged."""
    fields = pd.read_csv(data / "humphrey/retest.csv")
    sensitivity = fields.filter(regex=r"^l\d+$").drop(columns=BLIND_SPOT).clip(lower=0).mean(axis=1)
    eyes = np.stack([tests.to_numpy() for _, tests in sensitivity.groupby([fields["id"], fields["eye"]])])
    values = np.random.default_rng(0).permuted(np.tile(eyes, (shuffles, 1)), axis=1)[:, :visits]
    series, visit = np.indices(values.shape).reshape(2, -1)
    years = visit / 2
    return float(fit_lines(series, 0 * series, years, values.ravel() - loss * years, COURSE)["progressing"].mean())


def grape_forecasts(data: Path) -> pd.DataFrame:
    """Per eye: the last visit's mean sensitivity, and three forecasts of it from the visits before."""
    sheet = pd.read_excel(data / "grape/VF and clinical information.xlsx", "Follow-up", header=None, engine="calamine")
    sheet = sheet.iloc[2:]
    points = sheet.iloc[:, 8:].astype(float)
    seen = points.loc[:, (points >= 0).any()].clip(lower=0)  # without the blind spot; an unseen point counts as 0 dB
    eye = sheet[0].astype(str) + " " + sheet[1]
    visits = pd.DataFrame(
        {"patient": sheet[0], "eye": eye, "years": sheet[3].astype(float), "value": seen.mean(axis=1)}
    )
    visits = visits.sort_values(["eye", "years"])
    last = visits.groupby("eye").tail(1)
    earlier = visits.drop(last.index)
    lines = fit_lines(earlier["eye"], np.zeros(len(earlier)), *earlier[["years", "value"]].to_numpy().T, COURSE)
    lines = lines.set_index("series")
    previous = earlier.groupby("eye")["value"].last()
    rows = []
    for visit in last.itertuples():
        line = lines.loc[visit.eye]
        if pd.notna(line["slope"]):
            expected = forecast(line, visit.years, COURSE)
            straight = line["level"] + line["slope"] * (visit.years - line["centre"])
            covered = expected.low <= visit.value <= expected.high
            rows.append((visit.patient, visit.value, expected.value, previous[visit.eye], straight, covered))
    return pd.DataFrame(rows, columns=["patient", "actual", "forecast", "no_change", "straight_line", "covered"])


def run() -> dict:
    data = real_data()
    eyes = grape_forecasts(data)
    errors = eyes[["forecast", "no_change", "straight_line"]].sub(eyes["actual"], axis=0).abs()
    gain = (errors["no_change"] - errors["forecast"]).groupby(eyes["patient"]).agg(["sum", "size"]).to_numpy()
    resampled = gain[np.random.default_rng(0).integers(len(gain), size=(2000, len(gain)))].sum(axis=1)
    return {
        "retest_flagged": {f"{visits}_visits": round(flagged(data, 0, visits), 4) for visits in (4, 6, 8, 12)},
        "planted_flagged": {f"{visits}_visits": round(flagged(data, 1, visits), 4) for visits in (4, 6, 8, 12)},
        "grape_eyes": len(eyes),
        "grape_mean_error_db": errors.mean().round(3).to_dict(),
        "grape_gain_over_no_change_db": np.percentile(resampled[:, 0] / resampled[:, 1], [2.5, 97.5]).round(3).tolist(),
        "grape_coverage": round(eyes["covered"].mean(), 4),
    }
