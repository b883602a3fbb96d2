"""Risks from a photo model. A visit's risk rests on its photo and on the eye's earlier ones."""

import operator
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from pandas import DataFrame
from scipy.special import expit
from torch import Tensor

from glaucofed_clients.nodes.imaging.cache import Encodings
from glaucofed_clients.nodes.imaging.cohort import series_rows, years
from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_clients.parallel import side_by_side
from glaucofed_clients.photos.quality import Unusable
from glaucofed_clients.progress import counted
from glaucofed_common.messages import Array
from glaucofed_common.modelfolder import Model
from glaucofed_common.models.cnn_lstm_heads import Visits
from glaucofed_common.models.hardware import keep_to_one_core
from glaucofed_common.settings.cnn_lstm import CnnLstmTask

CANNOT = "cannot assess"


@dataclass(frozen=True)
class Predictor:
    model: Model
    encoder: Encoder
    lock: threading.Lock = field(default_factory=threading.Lock)  # Grad-CAM hooks the backbone, so its calls queue

    @property
    def prior(self) -> bool:
        return bool(self.model.card.preference.matrix)

    def serves(self, model: Model) -> bool:
        mine, theirs = self.model.weights.values(), model.weights.values()
        return model.card == self.model.card and len(mine) == len(theirs) and all(map(operator.is_, mine, theirs))

    def reading(self, photos: Iterable[str], cache: Path | None) -> AbstractContextManager[Iterator[Tensor | str]]:
        """Gives each photo's features, of shape (1, ...), or why it is unusable."""
        return side_by_side(partial(self._features, cache), photos, setup=keep_to_one_core)

    @torch.no_grad()
    def _features(self, cache: Path | None, photo: str) -> Tensor | str:
        encoder = self.encoder
        try:
            if cache is None:
                return encoder.features([encoder.encode(encoder.frame(photo), self.prior)])
            stored = Encodings.within(cache, encoder, self.model.card.details)
            return encoder.features([stored.for_prediction(photo, self.prior)])
        except Unusable as reason:
            return str(reason)


_recent: deque[Predictor] = deque(maxlen=3)


def predictor(model: Model) -> Predictor:
    """Building a network takes longer than reading a photo, so the latest few are kept."""
    found = next((kept for kept in list(_recent) if kept.serves(model)), None)
    if found is None:
        found = Predictor(model, Encoder.of(cast(CnnLstmTask, model.card.task), model.weights, model.card.details))
        _recent.append(found)
    return found


@torch.no_grad()
def predict(model: Model, exams: DataFrame, cache: Path | None = None) -> DataFrame:
    """`cache` is the cache folder of the site whose store `exams` come from."""
    logits, notes = np.full(len(exams), np.nan), np.full(len(exams), f"{CANNOT}: there is no photo", object)
    photos, days = exams["photo"].to_numpy(), exams["day"].to_numpy(float)
    series = series_rows(exams, exams["photo"].notna().to_numpy())
    if series:
        ready = predictor(model)
        with ready.reading(photos[np.concatenate(series)], cache) as read:
            for rows in counted(series, len(series), "eyes assessed"):
                found = {row: next(read) for row in rows}
                notes[rows] = [f"{CANNOT}: {one}" if isinstance(one, str) else "" for one in found.values()]
                if usable := {row: one for row, one in found.items() if isinstance(one, Tensor)}:
                    visits = one_series(list(usable.values()), days[list(usable)])
                    logits[list(usable)] = ready.encoder.network.head(visits, ready.prior).logits.cpu().numpy()
    line = model.card.details.get("calibration", {"slope": 1, "intercept": 0})
    return DataFrame({"risk": expit(line["slope"] * logits + line["intercept"]), "note": notes}, index=exams.index)


def one_series(features: Sequence[Tensor], days: Array) -> Visits:
    """From each visit's features, of shape (1, ...)."""
    return Visits(torch.cat(list(features)), (len(features),), features[0].new_tensor(years(days)))
