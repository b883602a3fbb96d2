"""Peak memory while the paper's CNN-LSTM trains on more and more synthetic photos, each in a file of its own.

usage: python -m benchmarks cnn_lstm_memory [PHOTOS...]
"""

import resource
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.cnn_lstm import TASK, VISITS, drawn_series, epoch, paper_trainer


def run(*counts: str) -> dict:
    trainer, peaks = paper_trainer(), {}
    optimiser, rng, done = trainer.optimiser(TASK.learning_rate), np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        drawn = drawn_series(trainer.encoder, 1, Path(scratch))
        for photos in map(int, counts or (120, 600, 1200)):
            series = []
            for number in range(done // VISITS, photos // VISITS):
                files = tuple(file.with_stem(f"copy-{number}-{file.stem}") for file in drawn.files)
                for copy, file in zip(files, drawn.files, strict=True):
                    copy.hardlink_to(file)
                series.append(replace(drawn, files=files))
            epoch(trainer, optimiser, series, rng)
            peaks[photos], done = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, photos
    return {"peak_mb_after_photos": peaks}
