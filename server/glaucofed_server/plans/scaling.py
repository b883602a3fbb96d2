"""Federated scaling: each member's means and standard deviations, from sums over its training patients."""

import numpy as np

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.messages import SumSpec
from glaucofed_common.settings.biomarkers import DIFFERENCE
from glaucofed_common.stack import SCALE, Layout, Setup, layout_values
from glaucofed_server.plans.base import Consortium, Steps

MOST_ROWS = 1e8


def scale(consortium: Consortium, layout: Layout) -> Steps[Setup]:
    """A declared biomarker can be of any magnitude, so moments travel as a whole and a fractional part."""
    shape = (layout.members, len(layout.inputs))
    specs = {
        "moments/whole": SumSpec((3, *shape), -(2.0**54), 2.0**54),
        "moments/fraction": SumSpec((3, *shape), -1, 1),
        "labels": SumSpec((2, layout.members), 0, MOST_ROWS),
        "patients": SumSpec(shape, 0, MOST_ROWS),
    }
    if consortium.run.privacy:
        sums = {name: np.zeros(spec.shape) for name, spec in specs.items()}
    else:
        sums = dict((yield consortium.instruct(SCALE, values=layout_values(layout), sums=specs)).sums)

    biomarkers = consortium.biomarkers
    typical, spread = np.array([_public_scale(name, biomarkers) for name in layout.inputs]).T
    moments = sums["moments/whole"] + sums["moments/fraction"]
    return Setup.from_sums(layout, moments, sums["labels"], sums["patients"], (typical, spread))


def _public_scale(name: str, biomarkers: dict[str, Biomarker]) -> tuple[float, float]:
    """The catalogue's mean and deviation, for a biomarker of which no statistic left any site."""
    biomarker = biomarkers.get(name) or biomarkers[name.removesuffix(DIFFERENCE)]
    low, high = (np.nan if limit is None else limit for limit in (biomarker.low, biomarker.high))
    typical = (low + high) / 2 if biomarker.typical is None else biomarker.typical
    return typical if name in biomarkers else 0.0, biomarker.spread or (high - low) / 6
