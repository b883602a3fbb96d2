"""An image as the segmenter sees it: cut to its field of view, at a standard scale, as local contrast."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from glaucofed_clients.images import decode_image
from glaucofed_clients.photos.disc import find_disc
from glaucofed_clients.photos.field import bounds, locate, resized
from glaucofed_common.messages import Array
from glaucofed_common.settings.unet import ImageKind

ANGIOGRAM_SIZE = 0.75  # of a photo's size: at that, the vessels of both are about as wide
FIELD_IN_DISC_RADII = 11  # the width of a usual field of view, for a crop that shows no edge of it
UNFRAMED = 0.96  # a field that fills this much of its box has no round edge
SPECKLE = 0.045  # fine detail over brightness, above which an image is an angiogram


@dataclass(frozen=True)
class View:
    kind: ImageKind
    shape: tuple[int, int]  # of the whole image
    box: tuple[Any, ...]  # the rows and columns of the whole image that the field of view spans
    image: Array  # RGB, cut to the box
    field: Array  # bool, cut to the box
    working: tuple[int, int]  # the box's height and width at the standard scale

    def contrast(self, channel: int = 1) -> Array:
        """One channel, green by default, at the standard scale. Vessels are positive and the spread is about 1.

        Illumination, exposure and pigment cancel, and all is zero outside the field of view.
        """
        grey = rescale(self.image[..., channel], self.working)
        reach = max(round(max(self.working) / 18), 5)
        if self.kind == "angiogram":  # here brightness is flow, and tells large vessels from capillaries
            flow = grey - _smooth(grey, 2 * reach)
            return np.asarray(flow / (flow.std() + 1), np.float32)
        inside = self._clear_of_edge(reach)
        if not inside.any():
            return np.zeros(self.working, np.float32)
        weight = np.maximum(_smooth(inside.astype(np.float32), reach), 1e-3)
        background = _smooth(grey * inside, reach) / weight
        detail = inside * (grey - background) / (background + 0.5 * background[inside].mean() + 1)
        nearby = np.maximum(_smooth(np.abs(detail), 2 * reach) / weight, 0)
        spread = 0.6 * (nearby + np.abs(detail[inside]).mean()) + 0.004  # the floor keeps a blank image blank
        return np.asarray(-2 * np.arcsinh(detail / spread / 2), np.float32)

    def _clear_of_edge(self, reach: int) -> Array:
        """The field at the standard scale, less the dark pixels along its edge, which would drown the vessels."""
        edge = "constant" if self.field.mean() < UNFRAMED else "nearest"
        field, red = rescale(self.field, self.working) > 0.99, rescale(self.image[..., 0], self.working)
        rim = ~ndimage.minimum_filter(field, reach // 2 | 1, mode=edge)
        falling = rim & (red < 0.55 * ndimage.maximum_filter(red, 7))
        return np.asarray(ndimage.minimum_filter(field & ~falling, 3, mode=edge))

    def restore(self, working: Array) -> Array:
        """A map from 0 to 1, brought from the standard scale to the whole image. Outside the field it is zero."""
        whole = np.zeros(self.shape, np.float32)
        whole[self.box] = rescale(working, self.field.shape).clip(0, 1) * self.field
        return whole


def read_image(path: str | Path) -> Array:
    """A file as RGB uint8, at full size and upright."""
    return np.asarray(decode_image(Path(path)).convert("RGB"))


def look(image: Array, size: int, kind: ImageKind | None = None) -> View:
    """The view of an RGB or grey uint8 image, in which a photo's field of view is `size` pixels wide."""
    if image.ndim == 2:
        image = np.repeat(image[..., None], 3, axis=2)
    kind = kind or recognise(image)
    field = _retina(image) if kind == "photo" else np.ones(image.shape[:2], bool)
    box = bounds(field)
    cut, field = image[box], field[box]
    across = float(max(field.shape))
    if kind == "angiogram":
        across /= ANGIOGRAM_SIZE
    elif field.mean() >= UNFRAMED:
        across = max(across, FIELD_IN_DISC_RADII * find_disc(cut, field).radius)
    height, width = (max(round(side * size / across), 8) for side in field.shape)
    return View(kind, image.shape[:2], box, cut, field, (height, width))


def _retina(photo: Array) -> Array:
    """The field of view without the dim ring that some cameras leave around it. Of a stereo pair, the right one."""
    field = np.zeros(photo.shape[:2], bool)
    box, located = locate(photo)
    field[box] = located
    light = resized(photo, 256).max(axis=2)
    outside = np.pad(rescale(field, light.shape) < 0.5, 1, constant_values=field[box].mean() < UNFRAMED)
    dim = np.pad(light < 0.35 * ndimage.maximum_filter(light, 25), 1)
    ring = ndimage.binary_dilation(outside, iterations=16, mask=dim)[1:-1, 1:-1] & dim[1:-1, 1:-1]
    lit = field & (rescale(ring, field.shape) < 0.5)
    return np.asarray(lit if lit.any() else field)


def recognise(image: Array) -> ImageKind:
    """Tell an angiogram from a photo, in colour or not: capillaries speckle it, and its vessels are bright lines."""
    grey = resized(image, 256).mean(axis=2, dtype=np.float32)
    grey = grey[tuple(slice(side // 5, side - side // 5) for side in grey.shape)]
    speckle = np.median(np.abs(grey - ndimage.uniform_filter(grey, 5))) / (grey.mean() + 1)
    bright, dark = ndimage.white_tophat(grey, 7), ndimage.black_tophat(grey, 7)
    is_angiogram = speckle > SPECKLE or (is_grey(image) and bright.std() > 1.15 * dark.std())
    return "angiogram" if is_angiogram else "photo"


def is_grey(image: Array) -> bool:
    return bool(np.ptp(image[::8, ::8], axis=2).mean() < 3)


def rescale(plane: Array, shape: tuple[int, ...]) -> Array:
    """A plane of any type as float32 with this height and width, without aliasing."""
    picture = Image.fromarray(plane.astype(np.float32))
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def _smooth(plane: Array, reach: int) -> Array:
    return np.asarray(ndimage.uniform_filter(ndimage.uniform_filter(plane, reach | 1), reach | 1))
