"""Two signs of glaucoma that are measured rather than learnt, so that no hospital's habits are in them.

Both are ratios within one photo, taken above and below the disc, where the rim thins first. Exposure and colour
balance nearly cancel in them.
"""

import numpy as np
from scipy import ndimage

from glaucofed_clients.photos.disc import DISC_CROP
from glaucofed_clients.photos.prepare import Prepared
from glaucofed_common.messages import Array

SIZE = 96  # the side at which the square around the disc is measured
VESSEL = 9  # pixels: wider than any vessel at that size


def signs(prepared: Prepared) -> Array:
    """The rim's pallor and the vessels' faintness. Both rise with glaucoma.

    Pallor is the logarithm of green over red, less that of the retina nearby: a rim is pink, and a cup is not.
    Faintness is the logarithm of the disc's contrast over that of the vessels which leave it.
    """
    red, green = np.log(prepared.square(SIZE)[..., :2] + np.float32(10)).transpose(2, 0, 1)
    bare_red, bare_green = (ndimage.grey_closing(channel, VESSEL) for channel in (red, green))
    places = ((np.arange(SIZE) + 0.5) / SIZE - 0.5) / DISC_CROP  # in disc radii
    distance = np.hypot(places[:, None], places)
    poles = np.maximum(2 * (places[:, None] / distance) ** 2 - 1, 0)
    rim, outside = (poles * np.exp(-(((distance - at) / width) ** 2)) for at, width in ((0.6, 0.2), (1.35, 0.3)))
    around = np.exp(-((distance / 1.5) ** 2))

    paleness = bare_green - bare_red
    pallor = np.average(paleness, weights=rim) - np.average(paleness, weights=outside)
    contrast = np.sqrt(np.cov(bare_green.ravel(), aweights=around.ravel()))
    vessels = np.average(bare_green - green, weights=outside)
    return np.array([pallor, np.log((contrast + 0.01) / (vessels + 0.002))])
