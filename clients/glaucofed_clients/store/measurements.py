"""Devices' measurements as parts, after the checks that imported values get."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import compress

import numpy as np

from glaucofed_clients.checks.values import Reliability, screen
from glaucofed_clients.images import Picture, clean_copy
from glaucofed_clients.records import IMAGES, Measurement
from glaucofed_clients.store.parts import EYES, Axis, Parts, Reach, present
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.messages import Array

EPOCH = date(1970, 1, 1).toordinal()


@dataclass(frozen=True)
class Rejected:
    """A value or image of a measurement that was not stored. The rest of the measurement was."""

    index: int  # of the measurement
    field: str
    reason: str
    impossible: bool = True  # False for a visual field that is only unreliable


@dataclass(frozen=True)
class Screened:
    parts: Parts
    stamps: Array  # (parts,) microseconds since 1970
    images: dict[Picture, bytes]
    rejected: list[Rejected]


def screen_measurements(batch: Sequence[Measurement], known: Mapping[str, Biomarker], limits: Reliability) -> Screened:
    count, rejected, images = len(batch), [], {}
    values: dict[str, Array] = defaultdict(lambda: np.full(count, np.nan))
    names: dict[str, Array] = defaultdict(lambda: np.full(count, None))
    for index, measurement in enumerate(batch):
        for name, value in measurement.values.items():
            if name not in known:
                rejected.append(Rejected(index, name, f"not a known biomarker; {suggest(name, known)}"))
            elif value != value:
                rejected.append(Rejected(index, name, "not a number"))
            else:
                values[name][index] = value
        for name, content in measurement.images.items():
            try:
                if name not in IMAGES:
                    raise InputError(f"not a kind of image; {suggest(name, IMAGES)}")
                picture, images[picture] = clean_copy(content, name)
                names[name][index] = picture.name
            except InputError as error:
                rejected.append(Rejected(index, name, str(error)))
    for aside in screen(values, known, limits):
        rejected += [Rejected(index, aside.field, aside.reason, aside.impossible) for index in aside.places.tolist()]

    fields = {**values, **names}
    filled, ocular = np.zeros((2, count), dtype=bool)
    for name, column in fields.items():
        filled |= present(column)
        ocular |= present(column) & (name in IMAGES or known[name].ocular)
    ids: dict[str, int] = {}
    # A part has one stamp. With a part per set of fields, the order of arrival makes no difference to any field.
    kinds: dict[tuple[str, tuple[bool, ...]], int] = {}
    layouts = zip(*(present(column).tolist() for column in fields.values()), filled.tolist(), strict=True)
    eye = np.array([EYES.index(measurement.eye) for measurement in batch])
    parts = Parts(
        patient=np.array([ids.setdefault(measurement.patient, len(ids)) for measurement in batch]),
        device=np.array(
            [kinds.setdefault((one.device, has), len(kinds)) for one, has in zip(batch, layouts, strict=True)]
        ),
        clinic_ids=list(ids),
        devices=[device for device, _ in kinds],
        layouts=[" ".join(sorted(compress(fields, has))) for _, has in kinds],
        eye=eye,
        axis=np.full(count, Axis.DATE),
        visit=np.array([measurement.taken.toordinal() - EPOCH for measurement in batch]),
        reach=np.where(ocular | (eye > 0), Reach.OWN, Reach.SHARED),
        fields=fields,
    )
    stamps = np.array([measurement.taken.timestamp() * 1e6 for measurement in batch]).astype(np.int64)
    return Screened(parts.take(filled), stamps[filled], images, rejected)
