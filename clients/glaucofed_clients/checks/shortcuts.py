"""Things that predict the label, or shift a value, and have nothing to do with the eye."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.separation import separation

SHORTCUT_AUC, SHORTCUT_Z = 0.65, 4.0
SHIFT_AUC, SHIFT_Z = 0.62, 4.5  # an AUC of 0.62 is a shift of 0.43 standard deviations
MOST_DEVICES = 6


def shortcut_findings(training_exams: pd.DataFrame, pictures: pd.DataFrame, label: str) -> list[Finding]:
    """`pictures` has `width`, `height`, `red`, `green` and `blue`, and is indexed by path."""
    findings = []
    for role in "photo", "angiogram":
        exams = training_exams[training_exams[role].notna()]
        seen = pictures.reindex(exams[role])
        traits = {
            "colour": {f"mean {colour} level": seen[colour] for colour in ("red", "green", "blue")},
            "size": {"width": seen["width"], "height": seen["height"], "shape": seen["width"] / seen["height"]},
        }
        for kind, measures in traits.items():
            if best := _best_predictor(measures, exams, label):
                message = (
                    f"Image {kind} predicts {label}: {best}. A model can score well here without looking at the eye, "
                    "so judge it by another hospital's images."
                )
                findings.append(Finding("shortcut", role, message))
    device = training_exams["device"]
    measures = {f"use of {name}": device == name for name in device.value_counts().index[:MOST_DEVICES]}
    if best := _best_predictor(measures, training_exams, label):
        message = f"The device predicts {label}: {best}. Compare the results per device in the report."
        findings.append(Finding("shortcut", "device", message))
    return findings


def _best_predictor(measures: dict[str, pd.Series], exams: pd.DataFrame, label: str) -> str | None:
    found = {name: separation(values, exams[label], exams["draw"]) for name, values in measures.items()}
    clear = {name: one.strength for name, one in found.items() if one.strength >= SHORTCUT_AUC and one.z >= SHORTCUT_Z}
    best = max(clear, key=clear.__getitem__, default=None)
    return best and f"{best} alone gives AUC {clear[best]:.2f}"


def shift_findings(exams: pd.DataFrame, devices: pd.DataFrame, names: Iterable[str]) -> list[Finding]:
    """Biomarkers that differ between two devices, among eyes with the same label. `devices` names one per value."""
    findings = []
    for name in names:
        for one, other in combinations(sorted(devices[name].value_counts().index[:MOST_DEVICES]), 2):
            pair = exams.loc[devices[name].isin([one, other]), [name, "label", "draw"]]
            strata, on_one = pair["label"].fillna(-1), devices[name][pair.index] == one
            mixed = on_one.groupby(strata).transform("nunique") == 2
            residual = (pair[name] - pair[name].groupby(strata).transform("median")).where(mixed)
            found = separation(residual, on_one, pair["draw"])
            if found.strength >= SHIFT_AUC and found.z >= SHIFT_Z:
                gap = float(np.nanmean(residual[on_one]) - np.nanmean(residual[~on_one]))
                message = (
                    f"{name} reads {abs(gap):.3g} {'higher' if gap > 0 else 'lower'} on {one} than on {other}, among "
                    "eyes with the same label. Each value keeps its device; compare the results per device."
                )
                findings.append(Finding("device_shift", name, message))
                break
    return findings
