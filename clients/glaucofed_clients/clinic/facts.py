"""All that is computed about one eye. The page, the written report, answers and gRPC say nothing that is not here."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from glaucofed_clients.assess import assess
from glaucofed_clients.clinic import followup
from glaucofed_clients.clinic.followup import FollowUp
from glaucofed_clients.clinic.forecast import COURSES, Estimate, forecast
from glaucofed_clients.clinic.record import Record, UnknownPatient
from glaucofed_clients.clinic.risks import NO_MODEL, Driver, drivers, fill_risks, source, unassessed
from glaucofed_common.catalogue import Biomarker

HORIZON = 2  # years after the last reading


@dataclass(frozen=True)
class Risk:
    value: float | None  # None where it cannot be assessed; `note` then says why
    note: str
    task: str
    source: str  # what that model reads, in words
    threshold: float | None
    exam: int
    when: str

    @property
    def high(self) -> bool:
        return self.value is not None and self.threshold is not None and self.value >= self.threshold


@dataclass(frozen=True)
class Visit:
    exam: int
    when: str  # its date, or else its place in the series
    label: int | None
    risk: Risk
    assessed_by: Sequence[str]  # tasks
    photo: str | None
    angiogram: str | None


@dataclass(frozen=True)
class Reading:
    exam: int
    when: str
    series: int
    years: float | None  # on the series' own axis
    value: float
    device: str | None


@dataclass(frozen=True)
class Trend:
    readings: Sequence[Reading]  # those behind it
    rate: Estimate | None  # a year, with its 95% interval
    present: Estimate  # what a further reading on the last day would be, with its 90% interval
    expected: Estimate  # the same after HORIZON years
    progressing: bool
    fast: bool

    @property
    def devices(self) -> list[str | None]:
        return list(dict.fromkeys(reading.device for reading in self.readings))


@dataclass(frozen=True)
class EyeFacts:
    patient: str  # the pseudonym
    clinic_id: str | None
    side: str
    visits: Sequence[Visit]  # oldest first, as are readings
    last_visit: date | None
    label: int | None
    risk: Risk  # of the latest examination that can be assessed
    risks: Sequence[Risk]  # each model's latest
    explained: Risk | None  # the biomarker model's risk for that examination
    drivers: Sequence[Driver]
    readings: Mapping[str, Sequence[Reading]]
    trends: Mapping[str, Trend]
    iop: float | None  # the one that the alert is judged on
    alerts: Sequence[str]  # keys of ALERTS, most urgent first
    rules: FollowUp
    biomarkers: Mapping[str, Biomarker]
    synthetic: bool  # a model learned from synthetic data


def eye_facts(record: Record, side: str | None = None) -> list[EyeFacts]:
    """The facts of each of a patient's eyes, or of the one on `side`."""
    exams = followup.arrange(record.exams)
    if side and side not in set(exams["side"]):
        held = " and ".join(exams["side"].unique())
        raise UnknownPatient(f"this patient has no examination of the {side} eye, only of the {held} eye")
    leading, scored = unassessed(exams, "" if record.models else NO_MODEL), []
    for model in record.models:
        own = assess(model, record.exams, record.cache)
        leading = fill_risks(leading, model, own)
        scored.append(fill_risks(unassessed(exams, ""), model, own))
    eyes = followup.summarise(exams, record.devices, leading)
    raised = followup.alerts(eyes, record.rules, date.today())

    found = []
    for owner, eye in (eyes[eyes["side"] == side] if side else eyes).iterrows():
        rows = exams[exams["owner"] == owner].assign(risk=leading["risk"])
        rows = rows.sort_values(["recency", "risk"], na_position="first")
        rows["when"] = _whens(rows)
        visits = _visits(record, rows, leading, scored)
        current = int(rows.index[rows["exam"] == eye["exam"]][0])
        risks = [_model_risk(record, rows, own, current) for own in scored]
        explained, behind = _explain(record, risks, current)
        readings = _readings(record, rows)
        found.append(
            EyeFacts(
                patient=eye["patient"],
                clinic_id=record.clinic_id,
                side=eye["side"],
                visits=visits,
                last_visit=eye["last_visit"].date() if pd.notna(eye["last_visit"]) else None,
                label=_known(eye["label"], int),
                risk=_risk(record, rows, leading, current),
                risks=risks,
                explained=explained,
                drivers=behind,
                readings=readings,
                trends=_trends(record, rows, readings),
                iop=_known(eye["iop"], float),
                alerts=[name for name in followup.ALERTS if raised.at[owner, name]],
                rules=record.rules,
                biomarkers=record.biomarkers,
                synthetic=any(model.card.synthetic for model in record.models),
            )
        )
    return found


def _known(value: Any, kind: type) -> Any:
    return None if pd.isna(value) else kind(value)


def _whens(rows: pd.DataFrame) -> list[str]:
    whens = []
    for place, row in enumerate(rows[["date", "years", "recency"]].itertuples(), 1):
        if pd.notna(row.date):
            whens.append(row.date.date().isoformat())
        elif pd.notna(row.years):
            whens.append(f"year {row.years:.1f}")
        else:
            whens.append(f"visit {place}" if row.recency else "undated")
    return whens


def _risk(record: Record, rows: pd.DataFrame, risks: pd.DataFrame, row: int) -> Risk:
    value, note, task, threshold = (risks.at[row, name] for name in ("risk", "note", "task", "threshold"))
    reads = next((source(model) for model in record.models if model.card.task.name == task), "")
    exam, when = int(rows.at[row, "exam"]), rows.at[row, "when"]
    return Risk(_known(value, float), note, task, reads, _known(threshold, float), exam, when)


def _model_risk(record: Record, rows: pd.DataFrame, own: pd.DataFrame, current: int) -> Risk:
    assessed = rows.index[own.loc[rows.index, "risk"].notna()]
    return _risk(record, rows, own, current if current in assessed or assessed.empty else assessed[-1])


def _explain(record: Record, risks: Sequence[Risk], current: int) -> tuple[Risk | None, list[Driver]]:
    for model, risk in zip(record.models, risks, strict=True):
        fits = model.card.task.node in ("tabular", "vessel") and risk.exam == record.exams.at[current, "exam"]
        if fits and risk.value is not None and (found := drivers(model, record.exams, current)):
            return risk, found
    return None, []


def _visits(record: Record, rows: pd.DataFrame, leading: pd.DataFrame, scored: list[pd.DataFrame]) -> list[Visit]:
    return [
        Visit(
            row.exam,
            row.when,
            _known(row.label, int),
            _risk(record, rows, leading, row.Index),
            [own.at[row.Index, "task"] for own in scored if pd.notna(own.at[row.Index, "risk"])],
            _known(row.photo, str),
            _known(row.angiogram, str),
        )
        for row in rows[["exam", "when", "label", "photo", "angiogram"]].itertuples()
    ]


def _readings(record: Record, rows: pd.DataFrame) -> dict[str, list[Reading]]:
    visits = list(rows[["exam", "when", "series", "years"]].itertuples(index=False))
    values, devices = record.exams.loc[rows.index], record.devices.loc[rows.index]
    readings = {
        name: [
            Reading(visit.exam, visit.when, visit.series, _known(visit.years, float), value, device)
            for visit, value, device in zip(visits, values[name].tolist(), devices[name], strict=True)
            if not np.isnan(value)
        ]
        for name in record.biomarkers
        if name in values
    }
    return {name: held for name, held in readings.items() if held}


def _trends(record: Record, rows: pd.DataFrame, readings: Mapping[str, Sequence[Reading]]) -> dict[str, Trend]:
    trends = {}
    for name in [name for name in COURSES if name in readings]:
        for _, line in followup.course_lines(rows, record.devices.loc[rows.index], name).iterrows():
            behind = [held for held in readings[name] if held.series == line["series"] and held.years is not None]
            now = behind[-1].years or 0.0
            present, expected = (_expect(record, name, line, years) for years in (now, now + HORIZON))
            rate = Estimate(line["rate"], line["low"], line["high"]) if pd.notna(line["rate"]) else None
            fast = line["progressing"] and followup.is_fast(line["rate"], name, record.rules)
            trends[name] = Trend(behind, rate, present, expected, bool(line["progressing"]), bool(fast))
    return trends


def _expect(record: Record, name: str, line: pd.Series, years: float) -> Estimate:
    known = record.biomarkers[name]
    return Estimate(*np.clip(astuple(forecast(line, years, COURSES[name])), known.low, known.high).tolist())
