"""An epoch of the paper's CNN-LSTM over series of ten synthetic photos, against the same in plain PyTorch.

usage: python -m benchmarks cnn_lstm [SERIES] [REPEATS]

Both start from the same prepared photos, augment them, and train every layer of MobileNetV2 and both LSTMs, one series
a step. The baseline computes in float32, and pads each series to 15 with black frames as the paper does.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn
from torchvision.transforms import v2

from benchmarks.timing import side_by_side
from glaucofed.synthetic import draw_fundus
from glaucofed_clients.nodes.imaging.cohort import Series
from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_clients.nodes.imaging.training import Trainer
from glaucofed_clients.nodes.imaging.views import middle
from glaucofed_clients.nodes.vessel.segment import Segmenter
from glaucofed_clients.photos.prepare import prepare
from glaucofed_common.models.cnn_lstm import IMAGENET, CnnLstm
from glaucofed_common.models.hardware import device, has_bfloat16
from glaucofed_common.settings.cnn_lstm import CnnLstmTask

TASK = CnnLstmTask(name="photos", node="imaging", model="cnn_lstm", recipe="paper")
VISITS, PADDED = 10, 15
AUGMENT = v2.Compose([v2.RandomAffine(20, (0.2, 0.2)), v2.ColorJitter(0.2, 0.2, 0.3, 0.02), v2.Normalize(*IMAGENET)])


class PlainCnnLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.cnn = timm.create_model(TASK.backbone, pretrained=True, num_classes=0, global_pool="")
        self.first, self.second, self.out = nn.LSTM(1280 * 7 * 7, 16), nn.LSTM(16, 8), nn.Linear(8, 1)

    def forward(self, photos):
        return self.out(self.second(self.first(self.cnn(photos).flatten(1))[0])[0])[:, 0]


def paper_trainer() -> Trainer:
    return Trainer(Encoder(CnnLstm(TASK, "pretrained"), Segmenter()))


def drawn_series(encoder: Encoder, number: int, folder: Path) -> Series:
    files = tuple(folder / f"{number}-{visit}.npy" for visit in range(VISITS))
    for visit, file in enumerate(files):
        photo = draw_fundus(number, cup=0.3 + 0.04 * visit * (number % 2), visit=visit).image
        np.save(file, encoder.square(prepare(photo).whole()))
    visits = np.arange(VISITS)
    return Series(number, visits, files, visits.astype(np.float32), (visits > 4) * float(number % 2))


def epoch(trainer, optimiser, series, rng):
    for one in series:
        trainer.step([one], optimiser, rng)


def plain_epoch(network, optimiser, series):
    for one in series:
        photos = [middle(torch.tensor(np.load(file)).permute(2, 0, 1), TASK.size) / 255 for file in one.files]
        padded = torch.stack([*map(AUGMENT, photos), *torch.zeros(PADDED - VISITS, 3, TASK.size, TASK.size)])
        labels = torch.tensor(np.pad(one.labels, (0, PADDED - VISITS), "edge"), dtype=torch.float32)
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(padded.to(device())), labels.to(device())).backward()
        optimiser.step()


def run(count: str = "4", repeats: str = "3") -> dict:
    trainer, plain = paper_trainer(), PlainCnnLstm().to(device())
    with tempfile.TemporaryDirectory() as scratch:
        series = [drawn_series(trainer.encoder, number, Path(scratch)) for number in range(int(count))]
        ours = partial(epoch, trainer, trainer.optimiser(TASK.learning_rate), rng=np.random.default_rng(0))
        theirs = partial(plain_epoch, plain, torch.optim.Adam(plain.parameters(), 1e-4))
        ours(series[:1])  # the first step of each builds its kernels
        theirs(series[:1])
        figures = side_by_side(partial(ours, series), partial(theirs, series), int(repeats))
    networks = {"ours": trainer.encoder.network, "baseline": plain}
    trained = {name: sum(w.numel() for w in net.parameters() if w.grad is not None) for name, net in networks.items()}
    return figures | {"photos": len(series) * VISITS, "bfloat16": has_bfloat16(), "weights_trained": trained}
