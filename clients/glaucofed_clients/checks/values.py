"""The checks that every value passes, whether a file or a device brought it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import Strict
from glaucofed_common.messages import Array

LARGEST = 1e12  # of a biomarker that declares no range


class Reliability(Strict):
    """A visual field counts only below these limits, in percent."""

    fixation_losses: float = Field(default=33, gt=0)
    false_positives: float = Field(default=20, gt=0)
    false_negatives: float = Field(default=20, gt=0)


@dataclass(frozen=True)
class SetAside:
    """Values of one field that were left out for one reason."""

    field: str
    places: Array  # (n,) positions among the rows that were checked
    values: Array  # (n,) what stood there
    reason: str
    impossible: bool = True  # False where the value is true, but not to be relied on


def screen(values: dict[str, Array], known: Mapping[str, Biomarker], limits: Reliability) -> list[SetAside]:
    """Replace impossible values and unreliable fields in `values`, (rows,) floats by biomarker, with NaN."""
    aside = []
    for name, column in values.items():
        low, high = possible_range(known[name])
        wrong = (column < low) | (column > high)
        if wrong.any():
            reason = f"outside the possible range of {low:g} to {high:g} {known[name].unit}"
            aside.append(SetAside(name, np.flatnonzero(wrong), column[wrong], reason))
            values[name] = np.where(wrong, np.nan, column)
    indices = [name for name in values if known[name].category == "field"]
    for name, limit in limits:
        if name not in values or not indices:
            continue
        measured = np.any([~np.isnan(values[index]) for index in indices], axis=0)
        unreliable = measured & (values[name] >= limit)
        if unreliable.any():
            reason = f"the visual field is unreliable, and left out: {name} must be below {limit:g}%"
            aside.append(SetAside(name, np.flatnonzero(unreliable), values[name][unreliable], reason, impossible=False))
            values.update({index: np.where(unreliable, np.nan, values[index]) for index in indices})
    return aside


def possible_range(biomarker: Biomarker) -> tuple[float, float]:
    return -LARGEST if biomarker.low is None else biomarker.low, LARGEST if biomarker.high is None else biomarker.high
