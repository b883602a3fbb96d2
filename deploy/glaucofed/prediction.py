"""Scores a table or photos with a trained model. It needs no site, no labels and no network."""

from pathlib import Path

from glaucofed_clients.ingest import read_exams
from pandas import DataFrame

from glaucofed_clients.assess import assess
from glaucofed_common.modelfolder import load_model

COLUMNS = ["row", "patient", "eye", "risk", "note"]


def predict(model: str | Path, source: str | Path, data: str | Path | None = None) -> DataFrame:
    """One line per input row, in the input's order. Where `risk` is NaN, `note` says why."""
    trained = load_model(Path(model))
    with read_exams(Path(source), Path(data) if data else None) as exams:
        scored = assess(trained, exams)
    remark = "model trained on synthetic data" if trained.card.synthetic else ""
    notes = zip(exams["note"].fillna(""), scored["note"].fillna(""), strict=True)
    lines = exams.assign(risk=scored["risk"], note=["; ".join(filter(None, [*pair, remark])) for pair in notes])
    return lines.sort_values("row", kind="stable")[COLUMNS].reset_index(drop=True)
