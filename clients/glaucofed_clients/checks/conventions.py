"""Whole columns in another convention than the catalogue's: the opposite sign, or another unit."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from glaucofed_clients.checks.findings import Finding
from glaucofed_clients.checks.separation import Separation, separation
from glaucofed_clients.checks.values import possible_range
from glaucofed_common import units
from glaucofed_common.catalogue import Biomarker

LEAST_VALUES = 8
REVERSED_AUC, REVERSED_Z = 0.35, 4.0


def unit_findings(sample: pd.DataFrame, known: Mapping[str, Biomarker], stated: Collection[str]) -> list[Finding]:
    """Columns that make no sense in the catalogue's unit, and do in another. `stated` ones are taken at their word."""
    findings = []
    for name in (name for name in sample if name in known):
        biomarker, values = known[name], sample[name].dropna()
        for unit in units.alternatives(biomarker.unit):
            if len(values) and _fits_better(values, units.factor(unit, biomarker.unit) or 1, biomarker, name in stated):
                message = (
                    f"{name} runs from {values.min():g} to {values.max():g}, which looks like {unit} and not like "
                    f'{biomarker.unit}. It is left out until its column says `unit = "{unit}"` or `"{biomarker.unit}"`.'
                )
                findings.append(Finding("unit", name, message))
                break
    return findings


def _fits_better(values: pd.Series, factor: float, biomarker: Biomarker, stated: bool) -> bool:
    limits = possible_range(biomarker)
    if 0.5 < factor < 2 or biomarker.typical is None or biomarker.spread is None:  # sicker patients differ as much
        return False
    as_is, converted = (abs(values.median() * by - biomarker.typical) / biomarker.spread for by in (1, factor))
    if (values * factor).between(*limits).mean() < 0.9 or converted > 3:
        return False
    if values.between(*limits).mean() < 0.5:
        return len(values) >= 3
    if stated or biomarker.category == "demographic":
        return False
    many = len(values) >= LEAST_VALUES
    if biomarker.unit == "%":  # a spreadsheet holds 35% as 0.35, and no count of catch trials gives under 1%
        return bool(
            values.max() <= 1 and (values % 1).any() and (many or as_is > 2.5 or biomarker.category == "quality")
        )
    return bool(many and as_is > 2.5 and converted < as_is / 2)


def sign_findings(
    sample: pd.DataFrame, known: Mapping[str, Biomarker], stated: Collection[str], device: str | None
) -> list[Finding]:
    """Signed columns that run the wrong way, and a label that does. `sample` has labels for training patients only."""
    directed = {name: known[name] for name in sample if name in known and known[name].worse}
    damage = pd.DataFrame({name: sample[name] * (1 if one.worse == "higher" else -1) for name, one in directed.items()})
    by_label = {name: separation(damage[name], sample["label"], sample["draw"]) for name in directed}
    reversed_ = [name for name, found in by_label.items() if _is_reversed(found)]
    agreeing = [name for name, found in by_label.items() if found.auc > 1 - REVERSED_AUC]
    findings, label_reversed = [], len(reversed_) >= 2 and not agreeing
    if label_reversed:
        message = f"Eyes with label 1 are the healthier by {', '.join(reversed_)}. If 0 means glaucoma, add `values`."
        findings.append(Finding("sign", "label", message))
    for name, biomarker in directed.items():
        if name in stated or biomarker.low is None or biomarker.low >= 0:
            continue
        peers = [other for other, one in directed.items() if one.category == biomarker.category and other != name]
        evidence = _wrong_tail(sample[name].dropna(), biomarker) or _against_peers(damage, name, peers)
        if not evidence and name in reversed_ and not label_reversed:
            evidence = f"it is better in eyes with glaucoma (AUC {by_label[name].auc:.2f})"
        if not evidence and name == "field_md" and "octopus" in str(device).lower():
            as_mapped = name in agreeing or _wrong_tail(-sample[name].dropna(), biomarker)
            evidence = None if as_mapped or sample[name].isna().all() else "an Octopus exports the mean defect"
        if evidence:
            message = (
                f"{name} seems to have the opposite sign, as a mean defect has to a mean deviation: {evidence}. "
                "It is left out until its column says `scale = -1`, or `scale = 1` if it is right as it is."
            )
            findings.append(Finding("sign", name, message))
    return findings


def _is_reversed(found: Separation) -> bool:
    return found.auc < REVERSED_AUC and found.z > REVERSED_Z


def _wrong_tail(values: pd.Series, biomarker: Biomarker) -> str | None:
    """Damage has a long tail and health has none, so far values should lie on the side where the range is long."""
    low, high = possible_range(biomarker)
    far = min(-low, high) / 2
    outward = values if -low > high else -values
    wrong, right = outward.between(far, max(-low, high)).sum(), (outward < -far).sum()
    if -low != high and wrong >= max(3, 0.1 * len(values)) and wrong > 5 * right:
        return f"{wrong / len(values):.0%} of its values are better than a healthy eye's"
    return None


def _against_peers(damage: pd.DataFrame, name: str, peers: list[str]) -> str | None:
    for peer in peers:
        both = damage[[name, peer]].dropna()
        if len(both) >= 2 * LEAST_VALUES and both.nunique().min() > 1:
            correlation = both.corr("spearman").iloc[0, 1]
            if correlation < -max(0.3, REVERSED_Z / np.sqrt(len(both))):
                return f"it improves as {peer} gets worse (correlation {-correlation:.2f})"
    return None
