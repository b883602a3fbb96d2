"""From a device's reading to a measurement in the catalogue's units. No fault's text repeats the patient's id."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
from pydantic import Field

from glaucofed_clients.checks.values import Reliability, screen
from glaucofed_clients.edge.contract import MAX_SEQUENCE
from glaucofed_clients.records import Eye, Measurement
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import Strict
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.proto.device_pb2 import EYE_UNSPECIFIED, LEFT, RIGHT, UNKNOWN, Reading, Value
from glaucofed_common.units import factor

MAX_TEXT = 200  # characters
EARLIEST = datetime(1980, 1, 2, tzinfo=UTC)  # a clock that was never set starts in 1970 or 1980
CLOCK_SLACK = timedelta(days=1)
EYES: dict[int, Eye | None] = {EYE_UNSPECIFIED: None, RIGHT: "right", LEFT: "left", UNKNOWN: None}


@dataclass(frozen=True)
class Vetter:
    """Checks all that is particular to a reading. The store then checks its values as it does imported ones."""

    known: Mapping[str, Biomarker]
    zone: tzinfo | None  # the site's; None for this machine's
    latest: datetime = field(default_factory=lambda: datetime.now(UTC) + CLOCK_SLACK)

    def measurement(self, reading: Reading) -> Measurement:
        if not 0 < reading.sequence <= MAX_SEQUENCE:
            raise InputError("sequence: required; count a device's readings from 1, up to 2^53")
        _text("id", reading.id)
        patient, model = _text("patient", reading.patient), _text("device_model", reading.device_model)
        values: dict[str, float] = {}
        for value in reading.values:
            name = value.name
            if name in values:
                raise InputError(f"values: {name} is given twice; send each eye and each repeat as its own reading")
            values[name] = converted(value, self.known)
        images = {}
        if photo := reading.photo:
            images["photo"] = photo
        if angiogram := reading.angiogram:
            images["angiogram"] = angiogram
        if not values and not images:
            raise InputError("values: the reading holds neither a value nor an image")
        eye = reading.eye
        if eye not in EYES or (eye == EYE_UNSPECIFIED and (images or any(self.known[name].ocular for name in values))):
            raise InputError("eye: this is a measure of one eye; say RIGHT, LEFT or UNKNOWN")
        return Measurement(patient, EYES[eye], self._moment(reading.taken_at), model, values, images)

    def _moment(self, text: str) -> datetime:
        """In the site's zone, where its date names the visit."""
        try:
            taken = datetime.fromisoformat(text)
            taken = (taken if taken.tzinfo else taken.replace(tzinfo=self.zone)).astimezone(self.zone)
        except (ValueError, OverflowError):
            raise InputError(f"taken_at: {text!r:.70} is not an ISO 8601 time, such as 2025-03-14T09:30:00Z") from None
        if not EARLIEST <= taken <= self.latest:
            raise InputError(f"taken_at: {taken.date()} is in the future or too long ago; set the device's clock")
        return taken


class Rules(Strict):
    """What a site does to a reading's values, for a device to do the same before it scores them."""

    biomarkers: dict[str, Biomarker] = Field(default_factory=dict)
    reliability: Reliability = Reliability()

    def usable(self, reading: Reading) -> dict[str, float]:
        """The values that the site would store."""
        values = {value.name: np.array([converted(value, self.biomarkers)]) for value in reading.values}
        screen(values, self.biomarkers, self.reliability)
        return {name: float(column[0]) for name, column in values.items() if not np.isnan(column[0])}


def converted(value: Value, known: Mapping[str, Biomarker]) -> float:
    """A value in its biomarker's own unit."""
    name, number, unit = value.name, value.value, value.unit
    biomarker = known.get(name)
    if biomarker is None:
        _text("values: name", name)
        raise InputError(f"values: {name!r:.70} is not a known biomarker; {suggest(name[:70], known)}")
    if not number and not value.HasField("value"):
        raise InputError(f"values: {name} has no value; leave out what was not measured")
    if unit == biomarker.unit:
        return number
    scale = factor(unit, biomarker.unit) if 0 < len(unit) <= MAX_TEXT else None
    if scale is None:
        raise InputError(f"values: {name} cannot have the unit {unit!r:.70}; send it in '{biomarker.unit}'")
    return number * scale


def _text(key: str, text: str) -> str:
    text = text.strip()
    if not text:
        raise InputError(f"{key}: required")
    if len(text) > MAX_TEXT or not text.isprintable():
        raise InputError(f"{key}: must be up to {MAX_TEXT} printable characters")
    return text
