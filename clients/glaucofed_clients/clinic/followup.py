"""One row per eye, and its alerts, for any number of eyes at once. The list and an eye's own page both use this."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from pydantic import Field

from glaucofed_clients.clinic.forecast import COURSES, DAYS_A_YEAR, fit_lines
from glaucofed_common.config import Strict

UNKNOWN = "unknown"  # the side of an eye that was not recorded


class FollowUp(Strict):
    """The table `[follow_up]` of `site.toml`."""

    high_iop: float = Field(21, gt=0)  # mmHg
    fast_field_loss: float = Field(1, gt=0)  # dB a year
    fast_rnfl_loss: float = Field(2, gt=0)  # um a year
    overdue_months: int = Field(12, ge=1, le=1200)

    def fast_loss(self, measure: str) -> float:
        return self.fast_rnfl_loss if measure == "rnfl_average" else self.fast_field_loss


@dataclass(frozen=True)
class AlertKind:
    title: str
    tone: str


# Most urgent first.
ALERTS = {
    "fast_progression": AlertKind("Fast progression", "bad"),
    "high_iop": AlertKind("High IOP", "bad"),
    "progression": AlertKind("Progression", "warn"),
    "high_risk": AlertKind("High risk", "warn"),
    "overdue": AlertKind("Overdue", "info"),
}


def arrange(exams: pd.DataFrame) -> pd.DataFrame:
    """Adds `side`, `owner` (a number per eye), `years` (NaN without a real time) and `recency`.

    By recency, dated visits are an eye's latest, then those known by interval or number. Undated rows all have 0.
    """
    side = exams["eye"].fillna(UNKNOWN)
    owner = pd.factorize(exams["patient"])[0] * 3 + pd.factorize(side)[0]
    rank = pd.Index(["visit", "interval", "date"]).get_indexer(exams["axis"]) + 1
    recency = np.where(rank > 0, rank * len(exams) + np.arange(len(exams)), 0)
    timed = exams["day"].where(exams["axis"].isin(["date", "interval"]))
    return exams.assign(side=side, owner=owner, recency=recency, years=timed / DAYS_A_YEAR)


def latest(exams: pd.DataFrame, column: str, *shown: str) -> pd.DataFrame:
    """By owner, the latest arranged row that has `column`; of undated rows, the one where it is highest."""
    held = exams[list(dict.fromkeys(["owner", "recency", column, *shown]))].dropna(subset=column)
    return held.sort_values(["recency", column]).drop_duplicates("owner", keep="last").set_index("owner")


def course_lines(exams: pd.DataFrame, devices: pd.DataFrame, measure: str) -> pd.DataFrame:
    """By owner, the row of `fit_lines` for the eye's latest series that has a slope, with its `series`."""
    used = (exams[measure].notna() & exams["years"].notna()).to_numpy()
    visits = exams.loc[used, ["owner", "recency", "series", "years", measure]]
    series, years, values = (visits[name].to_numpy() for name in ("series", "years", measure))
    lines = fit_lines(series, devices[measure].to_numpy()[used], years, values, COURSES[measure])
    lines = lines.join(visits.groupby("series")[["owner", "recency"]].last()).reset_index()
    return latest(lines, "slope", *lines.columns)


def summarise(exams: pd.DataFrame, devices: pd.DataFrame, risks: pd.DataFrame) -> pd.DataFrame:
    """By owner: the eye's latest label, IOP and visit, its rates of change, and the risk of its latest assessed `exam`.

    `exams` are arranged, and hold whole patients. `devices` and `risks` have the same rows.
    """
    eyes = exams.groupby("owner").agg(
        patient=("patient", "first"), side=("side", "first"), visits=("exam", "size"), last_visit=("date", "max")
    )
    eyes["label"] = latest(exams, "label")["label"]
    eyes["iop"] = latest(exams, "iop")["iop"] if "iop" in exams else np.nan
    for measure in COURSES:
        lines = course_lines(exams, devices, measure) if measure in exams else None
        eyes[f"{measure}_rate"] = np.nan if lines is None else lines["rate"]
        eyes[f"{measure}_progressing"] = lines is not None and eyes.index.isin(lines.index[lines["progressing"]])
    scored = exams[["owner", "recency", "exam", "date"]].join(risks).assign(assessed=risks["risk"].notna())
    current = scored.sort_values(["assessed", "recency", "risk"]).drop_duplicates("owner", keep="last")
    return eyes.join(current.set_index("owner")[["exam", "date", *risks.columns]])


def alerts(eyes: pd.DataFrame, rules: FollowUp, today: date) -> pd.DataFrame:
    """Which of ALERTS each row of `summarise` raises."""
    worsening = np.any([eyes[f"{name}_progressing"] for name in COURSES], axis=0)
    fast = np.any(
        [eyes[f"{name}_progressing"] & is_fast(eyes[f"{name}_rate"], name, rules) for name in COURSES], axis=0
    )
    raised = {
        "fast_progression": fast,
        "high_iop": eyes["iop"] > rules.high_iop,
        "progression": worsening & ~fast,
        "high_risk": eyes["risk"] >= eyes["threshold"],
        "overdue": eyes["last_visit"] < pd.Timestamp(today) - pd.DateOffset(months=rules.overdue_months),
    }
    return pd.DataFrame(raised, index=eyes.index, dtype=bool)


def is_fast(rate: "float | pd.Series", measure: str, rules: FollowUp) -> "bool | pd.Series":
    """Judged on the rate as it is shown, to two decimals."""
    return np.round(rate, 2) <= -rules.fast_loss(measure)
