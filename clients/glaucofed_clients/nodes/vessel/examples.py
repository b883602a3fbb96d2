"""Images with their true masks, prepared once for training and read back from the site's cache."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import skeletonize

from glaucofed_clients.images import decode_image
from glaucofed_clients.nodes.vessel.view import look, rescale
from glaucofed_clients.site import Site
from glaucofed_common import splits
from glaucofed_common.files import write_file
from glaucofed_common.messages import Array
from glaucofed_common.settings.unet import IMAGE_KINDS, ImageKind

VERSION = 2  # of the cached planes
THIN = 1 / 3  # the share of a mask's length, from the narrowest up, that counts as thin
GREEN, RED, MASK, EMPHASIS = range(4)


@dataclass(frozen=True)
class Example:
    kind: ImageKind
    image: Path
    mask: Path
    draw: int  # the patient's
    part: str  # of `splits`
    cache: Path

    def read(self) -> tuple[Image.Image, Array]:
        """The image, and its mask as bool of the same height and width."""
        image, mask = decode_image(self.image), np.atleast_3d(np.asarray(decode_image(self.mask))).max(axis=2)
        return image, rescale(mask > mask.max() / 2, image.size[::-1]) > 0.5

    def planes(self, size: int) -> Array:
        """GREEN and RED contrast, MASK and EMPHASIS at the standard scale: (4, height, width), mapped from disk."""
        name = hashlib.sha256(f"{VERSION} {size} {self.kind} {self.image.name} {self.mask.name}".encode()).hexdigest()
        path = self.cache / "vessels" / f"{name}.npy"
        if not path.exists():
            image, mask = self.read()
            view = look(image, size, self.kind)
            truth = [rescale(plane, view.working).clip(0) for plane in (mask[view.box], emphasis(mask[view.box]))]
            content = io.BytesIO()
            np.save(content, np.array([view.contrast(1), view.contrast(0), *truth], np.float16))
            write_file(path, content.getvalue())
        return np.asarray(np.load(path, mmap_mode="r"))


def site_examples(site: Site) -> list[Example]:
    """A site's images that have a mask. Where a row has both kinds of image, the mask goes with the one of its size."""
    rows = site.exams().dropna(subset="vessel_mask").dropna(how="all", subset=list(IMAGE_KINDS))
    parts = _parts(rows["draw"].to_numpy())
    examples = []
    for row, part in zip(rows.to_dict("records"), parts, strict=True):
        kinds = [kind for kind in IMAGE_KINDS if isinstance(row[kind], str)]
        if len(kinds) > 1 and _size(row["photo"]) != _size(row["vessel_mask"]) == _size(row["angiogram"]):
            kinds.remove("photo")
        examples.append(Example(kinds[0], Path(row[kinds[0]]), Path(row["vessel_mask"]), row["draw"], part, site.cache))
    return examples


def _size(path: str) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def _parts(draws: Array) -> list[str]:
    """As `splits.parts`. Masks are costly and sites have few, so an empty part borrows the patient nearest to it."""
    parts = splits.parts(draws)
    for part in splits.TEST, splits.VALIDATION:
        spare = np.unique(draws[parts != splits.TEST])
        if part not in parts and len(spare) > 2:
            parts[draws == spare[splits.uniform(spare).argmin()]] = part
    return list(map(str, parts))


def centre_lines(mask: Array) -> tuple[Array, Array]:
    """The skeleton of a mask, and the part of it that runs through thin vessels."""
    skeleton = skeletonize(mask)
    if not skeleton.any():
        return skeleton, skeleton
    radius = ndimage.distance_transform_edt(mask) * skeleton
    # Radii come in few steps. Their mean along the vessel breaks the ties.
    along = ndimage.uniform_filter(radius, 7) / np.maximum(ndimage.uniform_filter(skeleton.astype(float), 7), 1e-6)
    return skeleton, skeleton & (along <= np.quantile(along[skeleton], THIN) + 1e-6)


def emphasis(mask: Array) -> Array:
    """What the thin-vessel preference weights: 1 on thin vessels, 2 at their endings, and 0 elsewhere."""
    skeleton, thin = centre_lines(mask)
    endings = thin & (ndimage.convolve(skeleton.astype(np.uint8), np.ones((3, 3), np.uint8)) == 2)
    near_ending = ndimage.maximum_filter(endings, max(mask.shape) // 60 | 1)
    return np.asarray((mask & ndimage.maximum_filter(thin, max(mask.shape) // 200 | 3)) * (1.0 + near_ending))
