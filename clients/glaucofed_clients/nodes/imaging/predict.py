"""Risks from a photo model. A visit's risk rests on its photo and on the eye's earlier ones."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from pandas import DataFrame
from scipy.special import expit

from glaucofed_clients.nodes.imaging.cohort import series_rows, years
from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_clients.photos.quality import Unusable
from glaucofed_common.messages import Array
from glaucofed_common.modelfolder import Model
from glaucofed_common.models.cnn_lstm_heads import Visits
from glaucofed_common.settings.cnn_lstm import CnnLstmTask


def encoder_of(model: Model) -> Encoder:
    return Encoder.of(cast(CnnLstmTask, model.card.task), model.weights, model.card.details)


@torch.no_grad()
def predict(model: Model, exams: DataFrame) -> DataFrame:
    logits, notes = np.full(len(exams), np.nan), np.full(len(exams), "cannot assess: there is no photo", object)
    photos, days = exams["photo"].to_numpy(), exams["day"].to_numpy(float)
    if series := series_rows(exams, exams["photo"].notna().to_numpy()):
        encoder, prior = encoder_of(model), bool(model.card.preference.matrix)
    for rows in series:
        features = {}
        for row in rows:
            try:
                features[row] = encoder.features([encoder.encode(encoder.frame(photos[row]), prior)])
                notes[row] = ""
            except Unusable as reason:
                notes[row] = f"cannot assess: {reason}"
        if usable := list(features):
            visits = one_series(list(features.values()), days[usable])
            logits[usable] = encoder.network.head(visits, prior).logits.cpu().numpy()
    line = model.card.details.get("calibration", {"slope": 1, "intercept": 0})
    return DataFrame({"risk": expit(line["slope"] * logits + line["intercept"]), "note": notes}, index=exams.index)


def one_series(features: Sequence[torch.Tensor], days: Array) -> Visits:
    """From each visit's features, of shape (1, ...)."""
    return Visits(torch.cat(list(features)), (len(features),), features[0].new_tensor(years(days)))
