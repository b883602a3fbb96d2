"""Things that predict the label, or shift a value, and have nothing to do with the eye."""

from collections.abc import Iterable
from itertools import combinations
from statistics import NormalDist

import numpy as np
import pandas as pd

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.separation import Separation, separation
from glaucofed_clients.records import VIEWS

SHORTCUT_AUC, SHORTCUT_Z = 0.65, 3.5
FAINT_AUC = 0.55  # a pale cup tints a whole photo by about this much, so a shortcut must be clearly above it
SHIFT_SPREADS = 0.3  # the least shift that is reported, in standard deviations
SHIFT_CHANCE = 0.005  # of any such finding where the devices agree
MOST_DEVICES = 6


def shortcut_findings(training_exams: pd.DataFrame, pictures: pd.DataFrame, label: str) -> list[Finding]:
    """`pictures` has `width`, `height`, `red`, `green` and `blue`, and is indexed by path."""
    findings = []
    for role in VIEWS:
        exams = training_exams[training_exams[role].notna()]
        seen = pictures.reindex(exams[role])
        traits = {
            "colour": {f"median {colour} level": seen[colour] for colour in ("red", "green", "blue")},
            "size": {"width": seen["width"], "height": seen["height"], "shape": seen["width"] / seen["height"]},
        }
        if role == "angiogram":  # its brightness is the density of its vessels, which is the eye itself
            del traits["colour"]
        found = {kind: best for kind, measures in traits.items() if (best := _best_predictor(measures, exams, label))}
        if found:
            message = (
                f"Image {' or '.join(found)} predicts {label}: {'; '.join(found.values())}. A model can score well "
                "here without looking at the eye, so judge it by another hospital's images."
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
    clear = {name: one.strength for name, one in found.items() if _is_clear(one)}
    best = max(clear, key=clear.__getitem__, default=None)
    return best and f"{best} alone gives AUC {clear[best]:.2f}"


def _is_clear(found: Separation) -> bool:
    strength = found.strength
    return strength >= SHORTCUT_AUC and found.z * (strength - FAINT_AUC) / (strength - 0.5) >= SHORTCUT_Z


def shift_findings(exams: pd.DataFrame, devices: pd.DataFrame, names: Iterable[str]) -> list[Finding]:
    """Biomarkers that differ between two devices, in eyes that are alike. `devices` names one per value."""
    pairs = [
        (name, *pair)
        for name in names
        for pair in combinations(sorted(devices[name].value_counts().index[:MOST_DEVICES]), 2)
    ]
    least_z = -NormalDist().inv_cdf(SHIFT_CHANCE / 4 / max(1, len(pairs)))  # two tests, two sides each
    findings: dict[str, Finding] = {}
    for name, one, other in pairs:
        rows = exams[devices[name].isin([one, other])]
        on_one = devices[name][rows.index] == one
        if gap := _gap_within_eyes(rows, name, on_one, least_z) or _gap_within_labels(rows, name, on_one, least_z):
            message = (
                f"{name} reads {abs(gap):.3g} {'higher' if gap > 0 else 'lower'} on {one} than on {other}, in the "
                "same eyes or in eyes with the same label. Each value keeps its device; compare results per device."
            )
            findings.setdefault(name, Finding("device_shift", name, message))
    return list(findings.values())


def _gap_within_eyes(rows: pd.DataFrame, name: str, on_one: pd.Series, least_z: float) -> float | None:
    eyes = [rows["patient"], rows["eye"].fillna("")]
    ours, theirs = (rows[name].where(side).groupby(eyes).mean() for side in (on_one, ~on_one))
    gaps = (ours - theirs).dropna().groupby(level=0).mean()
    signs = np.sign(gaps[gaps != 0])
    clear = abs(signs.sum()) > least_z * np.sqrt(len(signs)) and abs(gaps.mean()) >= SHIFT_SPREADS * rows[name].std()
    return float(gaps.mean()) if clear else None


def _gap_within_labels(rows: pd.DataFrame, name: str, on_one: pd.Series, least_z: float) -> float | None:
    strata = rows["label"].fillna(-1)
    mixed = on_one.groupby(strata).transform("nunique") == 2
    residual = (rows[name] - rows[name].groupby(strata).transform("median")).where(mixed)
    found, gap = separation(residual, on_one, rows["draw"]), residual[on_one].mean() - residual[~on_one].mean()
    return float(gap) if found.z >= least_z and abs(gap) >= SHIFT_SPREADS * residual.std() else None
