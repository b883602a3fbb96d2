"""Who trains and who is tested. Both follow from a patient's draw, so neither new data nor the seed moves anyone.

A draw is a 63-bit hash of the patient's id and the site's salt. Patients who share a photo share a draw.
"""

import numpy as np
from numpy.typing import ArrayLike

from glaucofed_common.messages import Array

TRAIN, VALIDATION, TEST = "train", "validation", "test"


def uniform(draws: ArrayLike, stream: int = 0) -> Array:
    """A number in [0, 1) per draw (SplitMix64). Different streams are independent."""
    with np.errstate(over="ignore"):
        z = np.asarray(draws).astype(np.uint64) + np.uint64(stream + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53)


def parts(draws: ArrayLike, test: float = 0.2, validation: float = 0.15) -> Array:
    """TRAIN, VALIDATION or TEST per draw."""
    place = uniform(draws)
    return np.where(place < test, TEST, np.where(place < test + validation, VALIDATION, TRAIN))


def folds(draws: ArrayLike, count: int, repeat: int = 0) -> Array:
    """The fold, from 0 to `count` - 1, in which each draw is tested. Of five, repeat 0's fold 0 is `parts`' TEST."""
    return (uniform(draws, repeat) * count).astype(np.int64)
