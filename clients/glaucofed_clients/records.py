"""What a site knows about an eye: one measurement as it arrives, and the eye's visits as they are read back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas as pd

Eye = Literal["right", "left"]

LABELS = ("label", "label_disc", "label_field")
VIEWS = ("photo", "angiogram")  # the images that a camera took
IMAGES = (*VIEWS, "vessel_mask")
# The columns of `Store.exams` that are always there. Every other column is a biomarker.
FIXED_COLUMNS = ("exam", "patient", "draw", "eye", "series", "axis", "day", "date", *LABELS, "sex", "device", *IMAGES)


@dataclass(frozen=True, slots=True)
class Measurement:
    """What one device found at one time."""

    patient: str  # the clinic's own id
    eye: Eye | None  # None for a measure of the person, which then holds for both eyes
    taken: datetime  # its date, in its own time zone, names the visit
    device: str
    values: Mapping[str, float] = field(default_factory=dict)  # by catalogue name, in the catalogue's unit
    images: Mapping[str, bytes] = field(default_factory=dict)  # a file's content, by a name in IMAGES


@dataclass(frozen=True)
class EyeHistory:
    """One series: an eye's visits as rows of `Store.exams`, oldest first."""

    patient: str
    eye: Eye | None
    visits: "pd.DataFrame"


def histories(exams: "pd.DataFrame") -> list[EyeHistory]:
    """Split rows of `Store.exams` into their series."""
    series = (visits for _, visits in exams.groupby("series", sort=False))
    return [EyeHistory(visits["patient"].iloc[0], visits["eye"].iloc[0], visits) for visits in series]
