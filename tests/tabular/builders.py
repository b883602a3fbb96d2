"""Small models and tables for tests."""

import numpy as np
from pandas import DataFrame

from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.modelfolder import Card, Model, Scale
from glaucofed_common.preferences import Preference
from glaucofed_common.settings.mlp import MlpTask


def small_mlp(biomarkers=("iop", "field_md", "rnfl_average"), preference=None, name="diagnosis", seed=0):
    """An untrained MLP with seeded random weights. It needs no torch."""
    rng = np.random.default_rng(seed)
    shapes = {"layer0.weight": (len(biomarkers), 4), "layer0.bias": (4,), "layer1.weight": (4, 1), "layer1.bias": (1,)}
    shapes |= {"linear": (len(biomarkers),), "intercept": ()}
    card = Card(
        task=MlpTask(name=name, node="tabular", model="mlp", hidden=(4,)),
        biomarkers=tuple(biomarkers),
        scaling={name: Scale(mean=CATALOGUE[name].typical, sd=CATALOGUE[name].spread) for name in biomarkers},
        preference=preference or Preference(),
        details={"inputs": list(biomarkers)},
    )
    return Model(card, {name: np.asarray(rng.normal(0, 0.5, shape), np.float32) for name, shape in shapes.items()})


def eyes(patients, seed=0, biomarkers=("iop", "field_md", "rnfl_average"), shift=0.0):
    """Synthetic: one eye per patient, whose biomarkers each move by 1.2 deviations with glaucoma."""
    rng = np.random.default_rng(seed)
    labels = (rng.logistic(size=patients) < shift).astype(float)
    frame = DataFrame({"patient": [f"p{seed}-{row}" for row in range(patients)], "label": labels})
    for name in biomarkers:
        known = CATALOGUE[name]
        z = (rng.normal(size=patients) + 1.2 * (labels - 0.5)) * (-0.6 if known.worse == "lower" else 0.6)
        frame[name] = np.clip(known.typical + known.spread * z, known.low, known.high)
    return frame
