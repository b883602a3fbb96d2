"""`site import` and `predict` on synthetic fundus photos of 1,536 pixels, from start to exit, against plain scripts.

usage: python -m benchmarks photos [PHOTOS]

Each runs on so many photos, and on ten times as many. The plain import saves each photo again without its metadata.
The plain prediction shows timm's float32 network as many views of each photo, and neither finds a disc nor checks
quality.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from pandas import DataFrame
from PIL import Image

from benchmarks.timing import command, seconds
from glaucofed.synthetic import draw_fundus
from glaucofed_common.modelfolder import Card, Model, save_model
from glaucofed_common.models.cnn_lstm import CnnLstm
from glaucofed_common.settings.cnn_lstm import CnnLstmTask

TASK = CnnLstmTask(name="photos", node="imaging", model="cnn_lstm")
SIDE, EYES = 1536, 4
PLAIN_IMPORT = """
import hashlib, sys, pandas, PIL.Image
for path in pandas.read_csv(sys.argv[1])["photo"]:
    image = PIL.Image.open(path)
    image.save(f"{sys.argv[2]}/{hashlib.sha256(image.tobytes()).hexdigest()}.jpg", quality="keep")
"""
PLAIN_PREDICT = f"""
import sys, pandas, PIL.Image, timm, torch
from torchvision.transforms.functional import to_tensor
network = timm.create_model("{TASK.backbone}", pretrained=True, img_size={TASK.size}).requires_grad_(False).eval()
for path in pandas.read_csv(sys.argv[1])["photo"]:
    views = to_tensor(PIL.Image.open(path).resize(({TASK.size},) * 2)).expand(3, -1, -1, -1)
    network.forward_intermediates(views, {list(TASK.layers)}, stop_early=True, intermediates_only=True)
"""


def drawn_table(folder: Path, count: int) -> Path:
    """A few drawn eyes, each photo turned by another angle."""
    eyes = [Image.fromarray(draw_fundus(eye, size=SIDE // 3).image) for eye in range(EYES)]
    photos = [folder / f"{number}.jpg" for number in range(count)]
    for number, photo in enumerate(photos):
        eyes[number % EYES].rotate(20 * number / count).resize((SIDE, SIDE)).save(photo, quality=92)
    DataFrame({"patient": np.arange(count), "photo": photos}).to_csv(folder / "photos.csv", index=False)
    return folder / "photos.csv"


def against(script: str, ours: dict, *arguments) -> dict:
    plain = seconds(partial(subprocess.run, [sys.executable, "-c", script, *arguments], check=True))
    return ours | {"baseline_s": round(plain, 2), "ratio": round(plain / ours["s"], 2)}


def run(photos: str = "10") -> dict:
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        save_model(Model(Card(task=TASK), CnnLstm(TASK, "pretrained").weights()), model)
        for count in int(photos), 10 * int(photos):
            (folder := Path(scratch, str(count))).mkdir()
            table, site = drawn_table(folder, count), folder / "site"
            command("site", "init", site)
            figures[f"import_{count}"] = against(PLAIN_IMPORT, command("site", "import", site, table), table, folder)
            predicted = command("predict", model, table, "--out", folder / "risks.csv")
            figures[f"predict_{count}"] = against(PLAIN_PREDICT, predicted, table)
    return figures | {"ratio": figures[f"predict_{count}"]["ratio"]}
