"""Columns whose mere presence gives the label away, such as a test that is ordered only for the sick."""

from collections.abc import Iterable

import pandas as pd

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.separation import Separation, separation

LEAK_AUC, LEAK_Z = 0.65, 3.8


def leaking_columns(training_exams: pd.DataFrame, names: Iterable[str], label: str = "label") -> list[str]:
    """Those of `names` where "was measured" predicts the label. Give it training patients only."""
    return list(_leaks(training_exams, names, label))


def leak_findings(training_exams: pd.DataFrame, names: Iterable[str], label: str) -> list[Finding]:
    findings = []
    for name, found in _leaks(training_exams, names, label).items():
        share = training_exams[name].notna().groupby(training_exams[label]).mean()
        message = (
            f"{name} is recorded for {share[1]:.0%} of the examinations with {label} 1 and {share[0]:.0%} of those "
            f"with 0, so 'was measured' alone gives AUC {found.strength:.2f}. It is left out of training."
        )
        findings.append(Finding("missingness_leak", name, message))
    return findings


def _leaks(exams: pd.DataFrame, names: Iterable[str], label: str) -> dict[str, Separation]:
    partial = [name for name in names if name in exams and exams[name].isna().any()]
    found = {name: separation(exams[name].notna(), exams[label], exams["draw"]) for name in partial}
    return {name: leak for name, leak in found.items() if leak.strength >= LEAK_AUC and leak.z >= LEAK_Z}
