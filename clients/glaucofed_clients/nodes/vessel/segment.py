"""From an image to its vessel map: by a trained U-Net, or by a ridge filter for a kind of image that has none."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image
from scipy import ndimage

from glaucofed_clients.nodes.vessel.view import View, look
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.modelfolder import CARD, Model, load_model
from glaucofed_common.settings.unet import SIZE, ImageKind, UnetTask

if TYPE_CHECKING:
    from glaucofed_clients.site import Site
    from glaucofed_common.models.unet import UNet

# Per kind of image: the ridge filter's scales in pixels at the default size, and the response that marks a vessel.
RIDGES = {"photo": ((2.5, 4.0), 0.47), "angiogram": ((2.0, 3.2), 0.6)}
_NETWORK_TURN = threading.Lock()  # a network uses every core by itself


@dataclass(frozen=True)
class Segmenter:
    """The default is the ridge filter, which needs no torch."""

    size: int = SIZE
    network: "UNet | None" = None
    kinds: tuple[ImageKind, ...] = ()  # those that the network was trained on
    threshold: float = 0.5  # the network's probability above which a pixel is vessel

    @classmethod
    def trained(cls, weights: Arrays, size: int, threshold: float = 0.5) -> Self:
        from glaucofed_common.models.unet import UNet, trained_kinds

        return cls(size, UNet.load(weights), tuple(trained_kinds(weights)), threshold)

    @classmethod
    def of(cls, model: Model | None) -> Self:
        if model is None:
            return cls()
        task = model.card.task
        if not isinstance(task, UnetTask):
            raise InputError(f"the {task.model} model '{task.name}' does not segment vessels; name a unet model")
        if not 0 < model.card.threshold < 1:
            raise InputError(f"the model '{task.name}': `threshold` in its {CARD} must lie between 0 and 1")
        return cls.trained(model.weights, task.size, model.card.threshold)

    def likeness(self, view: View) -> Array:
        """float32 from 0 to 1 at the standard scale. Above a half is vessel, and outside the field it is zero."""
        plane = view.contrast()
        if self.network and view.kind in self.kinds:
            with _NETWORK_TURN:
                chance = self.network.segment(plane, view.kind)
            vessel, other = chance * (1 - self.threshold), (1 - chance) * self.threshold
        else:
            scales, other = RIDGES[view.kind]
            vessel = ridges(plane, [max(scale * self.size / SIZE, 1.0) for scale in scales])
        return np.asarray(vessel / (vessel + other) * view.inside)

    def map(self, view: View) -> Array:
        """`likeness` at the size of the whole image."""
        return view.restore(self.likeness(view)) / np.float32(255)


def ridges(plane: Array, sigmas: list[float]) -> Array:
    """Sato's filter for bright lines: the plane's steepest downward curvature, at the best of these rising scales.

    Differences of one blurred plane give nearly what scikit-image's `sato` gives from ten long convolutions a scale.
    """
    response, variance = np.zeros_like(plane), 1 / 6  # a second difference blurs by that much
    for sigma in sigmas:
        plane, variance = ndimage.gaussian_filter(plane, (sigma**2 - variance) ** 0.5, truncate=3.5), sigma**2
        padded = np.pad(plane, 1, "edge")
        yy, xx = np.diff(padded[:, 1:-1], 2, axis=0), np.diff(padded[1:-1], 2, axis=1)
        xy = (padded[2:, 2:] + padded[:-2, :-2] - padded[2:, :-2] - padded[:-2, 2:]) / 4
        response = np.maximum(response, sigma**2 / 2 * (np.sqrt((xx - yy) ** 2 + 4 * xy**2) - xx - yy))
    return response


def vessel_map(image: Array, model: Model | None = None, kind: ImageKind | None = None) -> Array:
    """`Segmenter.map` for one RGB or grey uint8 image."""
    segmenter = Segmenter.of(model)
    return segmenter.map(look(Image.fromarray(image), segmenter.size, kind))


def segmenter_in(models: Path) -> Model | None:
    """The newest U-Net in a folder of model folders, such as a run's or a site's."""
    cards = sorted(models.glob(f"[!.]*/{CARD}"), key=lambda card: card.stat().st_mtime_ns, reverse=True)
    likely = (load_model(card.parent.resolve()) for card in cards if b'"unet"' in card.read_bytes())
    return next((model for model in likely if isinstance(model.card.task, UnetTask)), None)


def site_segmenter(site: "Site") -> Model | None:
    return segmenter_in(site.models.folder)
