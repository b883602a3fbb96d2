"""One row per eye, and its alerts, for any number of eyes at once. The list and an eye's own page both use this."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from pydantic import Field

from glaucofed_clients.clinic.forecast import COURSES, DAYS_A_YEAR, fit_lines
from glaucofed_common.config import Strict
from glaucofed_common.messages import Array

UNKNOWN = "unknown"  # the side of an eye that was not recorded


class FollowUp(Strict):
    """The table `[follow_up]` of `site.toml`."""

    high_iop: float = Field(default=21, gt=0)  # mmHg
    fast_field_loss: float = Field(default=1, gt=0)  # dB a year
    fast_rnfl_loss: float = Field(default=2, gt=0)  # um a year
    overdue_months: int = Field(default=12, ge=1, le=1200)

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


def _highest(owner: Array, *keys: Array) -> Array:
    """Each owner's position with the highest keys, of which the first counts most."""
    order = np.lexsort([*reversed(keys), owner])
    return order.compress(np.diff(owner[order], append=-1) != 0)


def _latest(exams: pd.DataFrame, column: str) -> "pd.Series | float":
    """By owner, the latest value; of undated ones, the highest."""
    if column not in exams:
        return np.nan
    held = exams[column].notna().to_numpy()
    owner, recency, values = (exams[name].to_numpy()[held] for name in ("owner", "recency", column))
    rows = _highest(owner, recency, values)
    return pd.Series(values[rows], owner[rows])


def current(exams: pd.DataFrame, risks: pd.DataFrame) -> Array:
    """Each eye's position among arranged `exams`: that of its latest one with a risk, or else of its latest."""
    risk = risks["risk"].to_numpy(float)
    return _highest(exams["owner"].to_numpy(), ~np.isnan(risk), exams["recency"].to_numpy(), risk)


def courses(exams: pd.DataFrame, devices: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Per measure and by owner, the row of `fit_lines` for the eye's latest series that has a slope."""
    found = {}
    for name in [name for name in COURSES if name in exams]:
        used = (exams[name].notna() & exams["years"].notna()).to_numpy()
        owner, recency, series, years, values = (
            exams[column].to_numpy()[used] for column in ("owner", "recency", "series", "years", name)
        )
        lines = fit_lines(series, devices[name].to_numpy()[used], years, values, COURSES[name]).dropna(subset="slope")
        last = lines["last"].to_numpy()
        rows = _highest(owner[last], recency[last])
        found[name] = lines.iloc[rows].set_axis(owner[last[rows]])
    return found


def summarise(exams: pd.DataFrame, lines: Mapping[str, pd.DataFrame], risks: pd.DataFrame) -> pd.DataFrame:
    """By owner: the eye's `current` examination with its risk, its latest label, IOP and visit, and its rates.

    `exams` are arranged, and hold whole patients. `lines` are their `courses`, and `risks` has the same rows.
    """
    shown = exams[["owner", "patient", "side", "exam", "date"]].join(risks)
    eyes = shown.iloc[current(exams, risks)].set_index("owner")
    columns = {"last_visit": exams.groupby("owner")["date"].max()}
    columns |= {name: _latest(exams, name) for name in ("label", "iop")}
    for name in COURSES:
        columns[f"{name}_rate"] = lines[name]["rate"] if name in lines else np.nan
        columns[f"{name}_progressing"] = name in lines and lines[name]["progressing"].reindex(
            eyes.index, fill_value=False
        )
    return eyes.join(pd.DataFrame(columns, eyes.index))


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
