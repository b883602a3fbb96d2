"""Mean sensitivity from the points of a visual field. It is no mean deviation: nothing corrects it for age."""

from collections.abc import Sequence

import numpy as np

from glaucofed_clients.ingest.columns import ColumnReader
from glaucofed_clients.store.parts import EYES
from glaucofed_common.errors import suggest
from glaucofed_common.messages import Array

BRIGHTEST = 50  # dB
LEAST_TESTED = 0.8  # the share of the points that a mean needs

# By the number of points, read row by row: the blind spot's points in a right eye's layout, and in a left eye's.
BLIND_SPOTS: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {
    54: ((26, 35), (20, 29)),  # 24-2
    76: ((36, 46), (31, 41)),  # 30-2
    **dict.fromkeys((52, 74, 59, 68), ((), ())),  # those two without it, Octopus G and 10-2
}


def mean_sensitivity(points: Array) -> Array:
    """(fields, points) dB to (fields,). A point below 0 was not seen, and counts as 0."""
    tested = (~np.isnan(points)).sum(axis=1)
    mean = np.nansum(points.clip(min=0), axis=1) / tested.clip(min=1)
    return np.where(tested >= LEAST_TESTED * points.shape[1], mean, np.nan)


def field_mean(points: Sequence[tuple[float, float, float | None]], eye: str | None) -> float | None:
    """Of points (x, y, dB), with x in degrees to the patient's right. The blind spot is 15 degrees to the temple."""
    if not points or eye is None:
        return None
    x, y, sensitivity = np.array(points, dtype=float).T
    blind = (np.abs(x - (15 if eye == "right" else -15)) < 2) & (np.abs(y) < 3.5)
    return None if blind.all() else float(mean_sensitivity(sensitivity[None, ~blind])[0])


def read_points(reader: ColumnReader, eye: Array) -> Array:
    points = np.column_stack([reader.numbers_at(place, "dB", BRIGHTEST, {"<0": 0}) for place in reader.places])
    wrong = points > BRIGHTEST
    reader.set_aside(
        np.asarray(wrong.any(axis=1)), np.fmax.reduce(points, axis=1), f"a field point above {BRIGHTEST} dB"
    )
    points[wrong] = np.nan
    if (points < -2).mean() > 0.05:
        reader.fail(f"'{reader.title}' holds deviations, not sensitivities; or list its code for a gap in `missing`")
    usual, mirrored = _blind_spots(reader)
    left = eye == EYES.index("left")
    if usual != mirrored and not reader.column.mirrored and left.sum() >= 5:
        at_usual, at_mirrored = (np.median(points[left, spot[1]]) for spot in (usual, mirrored))
        if at_mirrored + 10 < at_usual:
            reader.fail("left eyes have their blind spot on the other side; add `mirrored = true`")
    means = [mean_sensitivity(np.delete(points, spot, axis=1)) for spot in (usual, mirrored)]
    return np.where(left & reader.column.mirrored, means[1], means[0])


def _blind_spots(reader: ColumnReader) -> tuple[list[int], list[int]]:
    """Positions among the points, in a right eye's layout and in a left eye's."""
    places, header = reader.places, reader.table.header
    if reader.column.blind_spot is None:
        if len(places) not in BLIND_SPOTS:
            reader.fail(
                f"{len(places)} points are no known pattern; name the columns of its `blind_spot`, or give `[]`"
            )
        usual, mirrored = BLIND_SPOTS[len(places)]
        return [number - 1 for number in usual], [number - 1 for number in mirrored]
    named = []
    for name in reader.column.blind_spot:
        found = [place for place in header.places(name) if place in places]
        if not found:
            reader.fail(f"blind_spot: '{name}' is not a point; {suggest(name, [header.names[p] for p in places])}")
        named.append(places.index(found[0]))
    return named, named
