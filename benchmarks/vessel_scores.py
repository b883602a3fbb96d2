"""Dice on CHASE_DB1's last eight photos (first observer) and on ROSSA's test images, at full size.

usage: python -m benchmarks vessel_scores MODEL_DIR [OTHER_MODEL_DIR]

The gains are the first model's over the ridge filter and over the other model, paired by image. `chase_other_camera`
is no real camera: it is the same eight photos at 0.57 of the resolution, in other colours, with a wider border, noise
and JPEG loss.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.timing import real_data
from glaucofed_clients.nodes.vessel.examples import Example
from glaucofed_clients.nodes.vessel.scores import score
from glaucofed_clients.nodes.vessel.segment import Segmenter
from glaucofed_common.evaluation import evaluate_means
from glaucofed_common.modelfolder import load_model
from glaucofed_common.splits import TEST


def other_camera(example: Example, folder: Path) -> Example:
    photo, truth = example.read()
    photo, mask = (image.resize((570, 548), Image.BOX) for image in (photo, Image.fromarray(truth * np.uint8(255))))
    levels = (np.asarray(photo) / 255) @ np.array([[0.8, 0.2, 0.1], [0.2, 0.7, 0.2], [0, 0.1, 0.7]])
    levels = 255 * levels**0.8 + np.random.default_rng(0).normal(0, 2, levels.shape)
    paths = folder / f"{example.image.stem}.jpg", folder / example.mask.name
    for path, image in zip(paths, (Image.fromarray(np.uint8(levels.clip(0, 255))), mask), strict=True):
        ImageOps.expand(image, (70, 20)).save(path, quality=90)
    return Example("photo", *paths, example.draw, TEST, folder)


def run(model: str, other: str | None = None) -> dict:
    data = real_data()
    arms = {"federated": Segmenter.of(load_model(Path(model))), "baseline": Segmenter()}
    if other:
        arms["other"] = Segmenter.of(load_model(Path(other)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        chase = [
            Example("photo", path, data / f"chase/manual/{path.stem}_1stHO.png", int(path.stem[-3:-1]), TEST, folder)
            for path in sorted(data.glob("chase/images/*"))[-8:]
        ]
        rossa = [
            Example("angiogram", path, data / "rossa/test/label" / path.name, number, TEST, folder)
            for number, path in enumerate(sorted(data.glob("rossa/test/image/*")))
        ]
        sets = {"chase": chase, "rossa": rossa, "chase_other_camera": [other_camera(one, folder) for one in chase]}
        figures = {}
        for name, examples in sets.items():
            scores, draws = score(examples, arms), [example.draw for example in examples]
            for metric in "dice", "thin_recall":
                means = evaluate_means(draws, {arm: table[metric] for arm, table in scores.items()}, metric)
                for path, figure in means.items():
                    key = f"{name}/{metric}/{path.removesuffix(f'/{metric}')}"
                    figures[key] = [round(value, 3) for value in (figure.value, figure.low, figure.high)]
    return figures
