"""Scores a table or photos with a trained model. It needs no site, no labels and no network."""

from pathlib import Path

from pandas import DataFrame

from glaucofed_clients.assess import assess
from glaucofed_clients.ingest import read_exams
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.modelfolder import Model, load_model

COLUMNS = ["row", "patient", "eye", "risk", "note"]


def predict(model: str | Path, source: str | Path, data: str | Path | None = None) -> DataFrame:
    """One line per input row, in the input's order; a row with both eyes gives one for each.

    Where `risk` is NaN, `note` says why; it names the file where the input is a folder. `attrs["used"]` lists the
    model's biomarkers that had a value, and `attrs["ignored"]` the input's columns that were not read.
    """
    trained = load_model(Path(model))
    with read_exams(Path(source), Path(data) if data else None) as exams:
        files, ignored = exams.attrs.pop("files"), exams.attrs.pop("ignored")
        if _needs_vessels(trained, exams):
            exams = _with_vessels(exams, Path(model).absolute().parent)
        scored = assess(trained, exams)
    origins = [f"file {files[row - 1]}" if files else "" for row in exams["row"]]
    remark = "model trained on synthetic data" if trained.card.synthetic else ""
    notes = zip(origins, exams["note"].fillna(""), scored["note"].fillna(""), strict=True)
    lines = exams.assign(risk=scored["risk"], note=["; ".join(filter(None, [*parts, remark])) for parts in notes])
    lines = _with_blank_rows(lines[COLUMNS])
    used = [name for name in trained.card.biomarkers if name in exams and exams[name].notna().any()]
    lines.attrs = {"used": used, "ignored": ignored}
    return lines


def _with_blank_rows(lines: DataFrame) -> DataFrame:
    """Sorted by row, with a line for each row that has a number and gave no examination."""
    rows = DataFrame({"row": range(1, lines["row"].max() + 1)})
    return rows.merge(lines, how="left", on="row").fillna({"note": "the row holds no value"})


def _needs_vessels(model: Model, exams: DataFrame) -> bool:
    measured = any(CATALOGUE[name].category == "vessel" for name in model.card.biomarkers if name in CATALOGUE)
    return measured and bool(exams[["photo", "angiogram"]].notna().any(axis=None))


def _with_vessels(exams: DataFrame, models: Path) -> DataFrame:
    """Measure the images with the segmenter that lies beside the model, as the sites that trained it did."""
    from glaucofed_clients.nodes.vessel.derive import derive
    from glaucofed_clients.nodes.vessel.segment import segmenter_in

    segmenter = segmenter_in(models)
    measures = derive(exams, segmenter)
    remark = "vessels measured by ridge filter, as no unet model lies beside this one"
    ridge = measures.notna().any(axis=1) & (segmenter is None)
    notes = exams["note"].fillna("").mask(ridge, (exams["note"].fillna("") + "; " + remark).str.lstrip("; "))
    return exams.combine_first(measures).assign(note=notes).loc[exams.index]
