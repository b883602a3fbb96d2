"""From an image to its vessel map: by a trained U-Net, or by a ridge filter for a kind of image that has none."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from skimage.filters import sato

from glaucofed_clients.nodes.vessel.view import View, look
from glaucofed_clients.site import Site
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.modelfolder import CARD, Model, load_model
from glaucofed_common.settings.unet import SIZE, ImageKind, UnetTask

if TYPE_CHECKING:
    from glaucofed_common.models.unet import UNet

# Per kind of image: the ridge filter's scales in pixels at the default size, and the response that marks a vessel.
RIDGES = {"photo": ((2.5, 4.0), 0.47), "angiogram": ((2.0, 3.2), 0.6)}


@dataclass(frozen=True)
class Segmenter:
    """The default is the ridge filter, which needs no torch."""

    size: int = SIZE
    network: "UNet | None" = None
    kinds: tuple[ImageKind, ...] = ()  # those that the network was trained on

    @classmethod
    def trained(cls, weights: Arrays, size: int) -> Self:
        from glaucofed_common.models.unet import UNet, trained_kinds

        return cls(size, UNet.load(weights), tuple(trained_kinds(weights)))

    @classmethod
    def of(cls, model: Model | None) -> Self:
        if model is None:
            return cls()
        task = model.card.task
        if not isinstance(task, UnetTask):
            raise InputError(f"the {task.model} model '{task.name}' does not segment vessels; name a unet model")
        return cls.trained(model.weights, task.size)

    def map(self, view: View) -> Array:
        """float32 from 0 to 1 at the size of the whole image. Above a half is vessel."""
        plane = view.contrast()
        if self.network and view.kind in self.kinds:
            return view.restore(self.network.segment(plane, view.kind))
        scales, threshold = RIDGES[view.kind]
        response = sato(plane, [max(scale * self.size / SIZE, 1.0) for scale in scales], black_ridges=False)
        return view.restore(response / (response + threshold))


def vessel_map(image: Array, model: Model | None = None, kind: ImageKind | None = None) -> Array:
    """`Segmenter.map` for one RGB or grey uint8 image."""
    segmenter = Segmenter.of(model)
    return segmenter.map(look(image, segmenter.size, kind))


def segmenter_in(models: Path) -> Model | None:
    """The newest U-Net in a folder of model folders, such as a run's or a site's."""
    cards = sorted(models.glob(f"[!.]*/{CARD}"), key=lambda card: card.stat().st_mtime_ns, reverse=True)
    segmenters = (card for card in cards if json.loads(card.read_bytes())["task"]["model"] == "unet")
    return next((load_model(card.parent.resolve()) for card in segmenters), None)


def site_segmenter(site: Site) -> Model | None:
    return segmenter_in(site.models.folder)
