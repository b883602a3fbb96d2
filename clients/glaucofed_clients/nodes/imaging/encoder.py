"""From a photo's file to what training and prediction read of it, and on to the head's features.

A photo's encoding is its features if the backbone is frozen, and its prepared square if the backbone is tuned.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from glaucofed_clients.nodes.imaging.views import (
    CLOSER,
    MARGIN,
    as_from_other_cameras,
    as_images,
    middle,
    moved,
    plain_views,
    recoloured,
)
from glaucofed_clients.nodes.vessel.segment import Segmenter
from glaucofed_clients.nodes.vessel.view import FIELD_IN_DISC_RADII, View
from glaucofed_clients.photos.prepare import Prepared, prepare, read_photo
from glaucofed_clients.photos.signs import signs
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.models.cnn_lstm import CnnLstm
from glaucofed_common.models.cnn_lstm_heads import CAMERAS, DISC, SIGNS, WHOLE
from glaucofed_common.models.hardware import device, fast_precision
from glaucofed_common.settings.cnn_lstm import SEGMENTER, CnnLstmTask

PAPER_SHIFT, VIEW_SHIFT = 0.2, 0.07  # of the side; a frozen head reads rings around the disc, so it moves less
RIDGE_SIZE = 384
CPU_PHOTOS = 5  # in one pass of a tuned backbone: larger maps cost more in fresh memory than they save


@dataclass(frozen=True)
class Encoder:
    network: CnnLstm
    segmenter: Segmenter

    @classmethod
    def of(cls, task: CnnLstmTask, weights: Arrays, details: Mapping[str, Any]) -> Self:
        carried = {name.removeprefix(SEGMENTER): array for name, array in weights.items() if name.startswith(SEGMENTER)}
        segmenter = Segmenter.trained(carried, details["segmenter_size"]) if carried else Segmenter(RIDGE_SIZE)
        return cls(CnnLstm.running(task, weights), segmenter)

    @property
    def task(self) -> CnnLstmTask:
        return self.network.task

    def frame(self, path: str) -> Prepared:
        """Raises `Unusable`."""
        prepared = prepare(read_photo(path))
        return prepared.whole() if self.task.recipe == "paper" else prepared

    def square(self, prepared: Prepared) -> Array:
        """With its margin: (side, side, 3) uint8."""
        return prepared.square(round(MARGIN * self.task.size), MARGIN)

    def vessels(self, prepared: Prepared, square: Array) -> Array:
        """The vessel node's map of a square, from 0 to 1, at the scale that its segmenter knows."""
        shape = square.shape[0], square.shape[1]
        side = round(self.segmenter.size * MARGIN * prepared.side / (FIELD_IN_DISC_RADII * prepared.disc.radius))
        return self.segmenter.map(View("photo", shape, np.s_[:, :], square, np.ones(shape, bool), (side, side)))

    @torch.no_grad()
    def encode(self, prepared: Prepared, vessels: bool, varied: int = 0) -> Array:
        """The square, or float16 features of (1 + varied, REGIONS, channels), which depend on this photo alone.

        The first row is the mean over the plain views. Each other one is a view as another camera might give it.
        """
        square, size = self.square(prepared), self.task.size
        if self.task.tune:
            return square
        image, rng = as_images(square[None]), np.random.default_rng(zlib.crc32(square.tobytes()))
        if vessels:
            image = torch.cat([image, image.new_tensor(self.vessels(prepared, square))[None, None]], dim=1)
        features = self._pooled(plain_views(image, size)).mean(dim=0, keepdim=True)
        if varied:
            views = moved(image.expand(varied, -1, -1, -1), size, VIEW_SHIFT, rng, CLOSER**0.5)
            views[:, :3] = as_from_other_cameras(views[:, :3], rng)
            features = torch.cat([features, self._pooled(views)])
        if self.task.whole_photo and prepared.shows_retina:
            features[:, WHOLE] = self._pooled(as_images(prepared.whole().square(size)[None]))[0, DISC]
        camera = CAMERAS.start + (not prepared.shows_retina)
        for row, numbers in (camera, prepared.camera()), (SIGNS, signs(prepared)):
            features[:, row] = features.new_tensor(np.pad(numbers, (0, features.shape[2] - len(numbers))))
        return features.half().cpu().numpy()

    def features(self, encodings: Sequence[Array], rng: np.random.Generator | None = None) -> Tensor:
        """Of the plain views; or with `rng`, for training, of a random variation of each photo."""
        if not self.task.tune:
            plain = _stacked([views[0] for views in encodings])
            if rng is None or not self.task.views:
                return plain
            picks = 1 + rng.integers(self.task.views, size=len(encodings))
            varied = _stacked([views[pick] for views, pick in zip(encodings, picks, strict=True)])
            # Towards the view or away from it: the head must ignore the difference, and not learn the view itself.
            return torch.lerp(plain, varied, plain.new_tensor(rng.choice([-1, 1], (len(plain), 1, 1))))
        images, size = as_images(np.stack(encodings)), self.task.size
        if rng is None:  # one by one, so that rounding cannot tie a photo's features to its neighbours
            return torch.cat([self._tuned_features(image) for image in middle(images, size).split(1)])
        return self._tuned_features(recoloured(moved(images, size, PAPER_SHIFT, rng), rng))

    def _pooled(self, views: Tensor) -> Tensor:
        """A fourth channel is the vessel map. The colours get one layout, so that they round alike without it."""
        maps = self.network.maps(views[:, :3].contiguous())
        return self.network.pool(maps, views[:, 3:] if views.shape[1] > 3 else None)

    def _tuned_features(self, images: Tensor) -> Tensor:
        with fast_precision():
            maps = [self.network.maps(few) for few in images.split(CPU_PHOTOS if images.is_cpu else len(images))]
        return torch.cat([self.network.pool(few) for few in maps])


def _stacked(features: Sequence[Array]) -> Tensor:
    return torch.from_numpy(np.stack(features)).to(device(), torch.float32)
