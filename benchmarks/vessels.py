"""Masks and measures of drawn photos, against scikit-image's Sato filter and skeleton at full size.

usage: python -m benchmarks vessels [PHOTOS [PIXELS [MODEL_DIR]]]
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import filters, morphology

from benchmarks.timing import side_by_side
from glaucofed.synthetic import draw_fundus
from glaucofed.vessels import segment_files


def plain(files: list[Path]) -> None:
    for file in files:
        green = np.asarray(Image.open(file), np.float32)[..., 1]
        response = filters.sato(green, [2.5 * len(green) / 640, 4 * len(green) / 640])
        mask = response > filters.threshold_otsu(response)
        ndimage.distance_transform_edt(mask)[morphology.skeletonize(mask)].mean()
        Image.fromarray(mask).save(file.with_suffix(".png"))


def run(photos: str = "4", pixels: str = "1000", model: str | None = None) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{seed}.jpg") for seed in range(int(photos))]
        for seed, file in enumerate(files):
            Image.fromarray(draw_fundus(seed, size=int(pixels)).image).save(file, quality=90)
        times = side_by_side(lambda: segment_files(files, Path(scratch, "out"), model), lambda: plain(files))
    return {"photos": len(files), "pixels": int(pixels), "method": "unet" if model else "ridge filter", **times}
