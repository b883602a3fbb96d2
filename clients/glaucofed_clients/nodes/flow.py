"""Who took part in a task at a site: the patient flow and the cohort table."""

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame

from glaucofed_clients.records import FIXED_COLUMNS
from glaucofed_common.results import Figure, Results


def flow(exams: DataFrame, scored: ArrayLike) -> Results:
    """`scored` is a mask of rows. A count also tells how many it leaves out, so it stands on the smaller of the two."""
    rows, labelled = exams[np.asarray(scored, bool)], exams[exams["label"].notna()]
    patients, known, tested = (part["draw"].nunique() for part in (exams, labelled, rows))
    positive = labelled.loc[labelled["label"] == 1, "draw"].nunique()

    def count(value: int, behind: int, *wholes: int) -> Figure:
        return Figure(value=value, patients=min([behind, *(whole - behind for whole in wholes if whole > behind)]))

    results: Results = {
        "flow/patients": count(patients, patients),
        "flow/examinations": count(len(exams), patients),
        "flow/labelled_patients": count(known, known, patients),
        "flow/positive_patients": count(positive, positive, known, patients),
        "flow/scored_patients": count(tested, tested, known, patients),
        "flow/scored_examinations": count(len(rows), tested, known, patients),
    }
    for name in [name for name in exams if name not in FIXED_COLUMNS and exams[name].count() > 1]:
        behind = exams.loc[exams[name].notna(), "draw"].nunique()
        results[f"cohort/{name}/mean"] = Figure(value=float(f"{exams[name].mean():.3g}"), patients=behind)
        results[f"cohort/{name}/sd"] = Figure(value=float(f"{exams[name].std():.3g}"), patients=behind)
    return results
