"""From a patient's record to the facts of each eye."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from glaucofed_clients.assess import assess
from glaucofed_clients.clinic import followup
from glaucofed_clients.clinic.eye import HORIZON, EyeFacts, Reading, Risk, Trend, Visit
from glaucofed_clients.clinic.forecast import COURSES, Estimate, forecast
from glaucofed_clients.clinic.record import Record, UnknownPatient
from glaucofed_clients.clinic.risks import NO_MODEL, Driver, drivers, fill_risks, leading_risks, source, unassessed


def eye_risks(record: Record, side: str | None = None) -> dict[str, Risk]:
    """By side, only the `risk` of `eye_facts`. No model is asked once a better informed one has answered."""
    exams = _arranged(record, side)
    leading = leading_risks(record.models, record.exams, record.cache)
    return {
        exams.at[current, "side"]: _risks(record, rows, leading)[current]
        for current, rows in _eyes(exams, leading, side)
    }


def eye_facts(record: Record, side: str | None = None) -> list[EyeFacts]:
    """The facts of each of a patient's eyes, or of the one on `side`."""
    exams = _arranged(record, side)
    leading, scored = unassessed(exams, "" if record.models else NO_MODEL), []
    for model in record.models:
        own = assess(model, record.exams, record.cache)
        leading = fill_risks(leading, model, own)
        scored.append(fill_risks(unassessed(exams, ""), model, own))
    lines = followup.courses(exams, record.devices)
    eyes = followup.summarise(exams, lines, leading)
    raised = followup.alerts(eyes, record.rules, date.today())

    found = []
    for current, rows in _eyes(exams, leading, side):
        eye = eyes.loc[exams.at[current, "owner"]]
        shown, *by_model = (_risks(record, rows, risks) for risks in (leading, *scored))
        risks = [_latest_risk(own, current) for own in by_model]
        explained, behind = _explain(record, risks, current)
        readings = _readings(record, rows)
        found.append(
            EyeFacts(
                patient=eye["patient"],
                clinic_id=record.clinic_id,
                side=eye["side"],
                visits=_visits(rows, shown, by_model),
                last_visit=eye["last_visit"].date() if pd.notna(eye["last_visit"]) else None,
                label=_known(eye["label"], int),
                risk=shown[current],
                risks=risks,
                explained=explained,
                drivers=behind,
                readings=readings,
                trends={
                    name: _trend(record, name, fitted.loc[eye.name], readings[name])
                    for name, fitted in lines.items()
                    if eye.name in fitted.index
                },
                iop=_known(eye["iop"], float),
                alerts=[name for name in followup.ALERTS if raised.at[eye.name, name]],
                rules=record.rules,
                biomarkers=record.biomarkers,
                synthetic=record.synthetic,
            )
        )
    return found


def _arranged(record: Record, side: str | None) -> pd.DataFrame:
    exams = followup.arrange(record.exams)
    if side and side not in set(exams["side"]):
        held = " and ".join(exams["side"].unique())
        raise UnknownPatient(f"this patient has no examination of the {side} eye, only of the {held} eye")
    return exams


def _eyes(exams: pd.DataFrame, leading: pd.DataFrame, side: str | None) -> Iterator[tuple[int, pd.DataFrame]]:
    """Each eye's current row, and all of its rows, oldest first, with `when`."""
    ordered = exams.iloc[np.lexsort([leading["risk"].fillna(-1), exams["recency"]])]
    for current in exams.index[followup.current(exams, leading)]:
        if side in (None, exams.at[current, "side"]):
            rows = ordered[ordered["owner"] == exams.at[current, "owner"]]
            yield current, rows.assign(when=_whens(rows))


def _known(value: Any, kind: type) -> Any:
    return None if pd.isna(value) else kind(value)


def _whens(rows: pd.DataFrame) -> list[str]:
    whens = []
    for place, (day, years, recency) in enumerate(_tuples(rows, "date", "years", "recency"), 1):
        if pd.notna(day):
            whens.append(day.date().isoformat())
        elif pd.notna(years):
            whens.append(f"year {years:.1f}")
        else:
            whens.append(f"visit {place}" if recency else "undated")
    return whens


def _tuples(frame: pd.DataFrame, *columns: str) -> Iterator[tuple[Any, ...]]:
    return zip(*(frame[name].tolist() for name in columns), strict=True)


def _risks(record: Record, rows: pd.DataFrame, risks: pd.DataFrame) -> dict[int, Risk]:
    """By row, oldest first."""
    sources = {model.card.task.name: source(model) for model in record.models}
    given = _tuples(risks.loc[rows.index], "risk", "note", "task", "threshold")
    visits = _tuples(rows, "exam", "when")
    return {
        row: Risk(_known(value, float), note, task, sources.get(task, ""), _known(threshold, float), exam, when)
        for row, (exam, when), (value, note, task, threshold) in zip(rows.index, visits, given, strict=True)
    }


def _latest_risk(own: Mapping[int, Risk], current: int) -> Risk:
    """A model's risk for the current row, or else its latest."""
    return next((risk for risk in (own[current], *reversed([*own.values()])) if risk.value is not None), own[current])


def _explain(record: Record, risks: Sequence[Risk], current: int) -> tuple[Risk | None, list[Driver]]:
    for model, risk in zip(record.models, risks, strict=True):
        fits = model.card.task.node in ("tabular", "vessel") and risk.exam == record.exams.at[current, "exam"]
        if fits and risk.value is not None and (found := drivers(model, record.exams, current)):
            return risk, found
    return None, []


def _visits(rows: pd.DataFrame, shown: Mapping[int, Risk], by_model: Sequence[Mapping[int, Risk]]) -> list[Visit]:
    return [
        Visit(
            risk.exam,
            risk.when,
            _known(label, int),
            risk,
            [own[row].task for own in by_model if own[row].value is not None],
            photo,
            angiogram,
        )
        for (row, risk), (label, photo, angiogram) in zip(
            shown.items(), _tuples(rows, "label", "photo", "angiogram"), strict=True
        )
    ]


def _readings(record: Record, rows: pd.DataFrame) -> dict[str, list[Reading]]:
    visits, devices = list(_tuples(rows, "exam", "when", "series", "years")), record.devices.loc[rows.index]
    values = record.exams.loc[rows.index]
    readings = {
        name: [
            Reading(exam, when, series, _known(years, float), value, device)
            for (exam, when, series, years), value, device in zip(visits, values[name], devices[name], strict=True)
            if not np.isnan(value)
        ]
        for name in record.biomarkers
        if name in values
    }
    return {name: held for name, held in readings.items() if held}


def _trend(record: Record, name: str, line: pd.Series, readings: Sequence[Reading]) -> Trend:
    behind = [held for held in readings if held.series == line["series"] and held.years is not None]
    now = behind[-1].years or 0.0
    present, expected = (_expect(record, name, line, years) for years in (now, now + HORIZON))
    rate = Estimate(line["rate"], line["low"], line["high"]) if pd.notna(line["rate"]) else None
    fast = line["progressing"] and followup.is_fast(line["rate"], name, record.rules)
    return Trend(behind, rate, present, expected, bool(line["progressing"]), bool(fast))


def _expect(record: Record, name: str, line: pd.Series, years: float) -> Estimate:
    known = record.biomarkers[name]
    return Estimate(*np.clip(astuple(forecast(line, years, COURSES[name])), known.low, known.high).tolist())
