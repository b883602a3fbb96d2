"""Finds an update that is in range and still absurd. This needs each site's terms, so it works only without masking."""

from collections.abc import Mapping

import numpy as np

from glaucofed_common.messages import Arrays

FACTOR = 30  # honest sites differ by less: they take the same steps at the same rate


def outliers(terms: Mapping[str, Arrays]) -> list[str]:
    """The sites whose change of weights is over `FACTOR` times that of the next largest, among three or more."""
    if len(terms) < 3:
        return []
    sizes = sorted((size, site) for site, sums in terms.items() if (size := _size(sums)) > 0)
    if len(sizes) < 3 or sizes[-1][0] <= FACTOR * sizes[-2][0]:
        return []
    return [sizes[-1][1]]


def _size(sums: Arrays) -> float:
    """The root mean square of a site's change, with its share taken out."""
    squares = shares = 0.0
    for name, change in sums.items():
        if name.startswith("change/"):
            share = sums[name.replace("change/", "share/", 1)]
            squares += float(np.vdot(change, change))
            shares += float(np.mean(share**2)) * change.size
    return float(np.sqrt(squares / max(shares, 1e-30)))
