"""Risks from a biomarker model, with whichever of its biomarkers each examination has."""

from pathlib import Path

import numpy as np
from pandas import DataFrame

from glaucofed_clients.nodes.tabular.table import PADDING, Table, read_table
from glaucofed_common import scoring
from glaucofed_common.messages import Array
from glaucofed_common.modelfolder import Model
from glaucofed_common.settings.biomarkers import BiomarkerTask

ROWS_AT_ONCE = 50_000


def predict(model: Model, exams: DataFrame, _cache: Path | None = None) -> DataFrame:
    names = model.card.biomarkers
    table = read_table(exams, names)
    mlp = model.card.task.model == "mlp"
    logits = scoring.log_odds(model, table.values) if mlp else _network_log_odds(model, table)

    listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
    note = np.where(table.assessable, "", f"no usable value from the eye among this model's biomarkers ({listed})")
    risk = np.where(table.assessable, scoring.sigmoid(logits), np.nan)
    return DataFrame({"risk": risk, "note": note}, index=exams.index)


def _network_log_odds(model: Model, table: Table) -> Array:
    import torch  # an MLP needs none, and it is slow to import

    from glaucofed_clients.nodes.tabular.batches import batch_of
    from glaucofed_common.models.hardware import device
    from glaucofed_common.models.network import as_tensors, build

    task = model.card.task
    assert isinstance(task, BiomarkerTask)
    network = build(task, model.card.details[scoring.INPUTS])
    weights = as_tensors({name: array[None] for name, array in model.weights.items()}, device())
    values, present = scoring.network_inputs(model, table.values)
    logits = np.empty(len(values))
    for rows in table.series(task.visits > 1, ROWS_AT_ONCE):
        valid = rows != PADDING
        fed, shown = (array[rows[None]] * valid[..., None] for array in (values, present))
        with torch.no_grad():
            output = network.forward(weights, batch_of(table, rows, fed, shown, device()), None)
        logits[rows[valid]] = output.logits[0].cpu().numpy()[valid]
    return scoring.adapted(model.weights, logits, table.values)
