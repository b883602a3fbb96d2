"""The `vessels` command on drawn photos, against a script with scikit-image's Sato filter and skeleton.

usage: python -m benchmarks vessels [MODEL_DIR]

Both start a new process and write a full-size mask per photo. The script uses one core, and has one measure and no
quality check. With a model, `unet` is the command with `--model`. `ratio` is that of the forty photos.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.timing import command, seconds
from glaucofed.synthetic import draw_fundus

PLAIN = """
import sys
import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import filters, morphology

for file in sys.argv[1:]:
    green = np.asarray(Image.open(file), np.float32)[..., 1]
    response = filters.sato(green, [2.5 * len(green) / 640, 4 * len(green) / 640])
    mask = response > filters.threshold_otsu(response)
    print(2 * ndimage.distance_transform_edt(mask)[morphology.skeletonize(mask)].mean())
    Image.fromarray(mask).save(file + ".png")
"""
JOBS = {"few": (4, 1000), "many": (40, 1000), "large": (1, 3000)}  # photos, and pixels across each


def compare(folder: Path, photos: int, pixels: int, model: str | None) -> dict:
    files = [folder / f"{pixels}-{seed}.jpg" for seed in range(photos)]
    for seed, file in enumerate(files):
        Image.fromarray(draw_fundus(seed, size=pixels).image).save(file, quality=90)
    ours = command("vessels", *files, "--out", folder / "out")
    baseline = seconds(lambda: subprocess.check_output([sys.executable, "-c", PLAIN, *files]))
    figures = {"ours": ours, "baseline_s": round(baseline, 2), "ratio": round(baseline / ours["s"], 2)}
    if model:
        figures["unet"] = command("vessels", *files, "--out", folder / "out", "--model", model)
    return {"photos": photos, "pixels": pixels, **figures}


def run(model: str | None = None) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        figures = {name: compare(Path(scratch), *job, model) for name, job in JOBS.items()}
    return {**figures, "ratio": figures["many"]["ratio"]}
