"""The decision graph for one eye."""

from collections.abc import Hashable

import numpy as np
from pandas import DataFrame
from scipy.special import logit

from glaucofed_clients.nodes.tabular.predict import predict
from glaucofed_clients.nodes.tabular.table import read_table
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.errors import InputError
from glaucofed_common.graph import HEALTHY, RELATIONS, Graph, Relations, build_graph, members
from glaucofed_common.modelfolder import Model

CERTAIN = 1e-12  # a risk nearer than this to 0 or 1 has no finite log-odds


def eye_graph(model: Model, exams: DataFrame, index: Hashable) -> Graph:
    """The graph for the row of `exams` with this index. Give the patient's other rows too: earlier visits count.

    A node's influence is the log-odds, less what they would be had its biomarkers lain at their healthy means at every
    visit. It has none where no healthy mean is known.
    """
    card, names = model.card, model.card.biomarkers
    if RELATIONS not in card.details:
        raise InputError(f"model '{card.task.name}' has no decision graph: only a tri_lstm model has one")
    row, table = exams.index.get_loc(index), read_table(exams, names)
    visits = np.flatnonzero((exams["series"] == exams["series"].iloc[row]) & ~(exams["day"] > exams["day"].iloc[row]))
    shown = [name for name, value in zip(names, table.values[row], strict=True) if not np.isnan(value)]
    if not shown:
        raise InputError(f"this examination has none of the biomarkers of model '{card.task.name}'")

    relations = Relations.model_validate(card.details[RELATIONS])
    local = Relations.expected([name for name in shown if name not in relations.categories], CATALOGUE)
    relations = relations.model_copy(
        update={"categories": relations.categories | local.categories, "titles": relations.titles | local.titles}
    )
    healthy = np.array([card.details[HEALTHY].get(name, np.nan) for name in names])
    nodes = {
        node: np.isin(names, biomarkers) & np.isfinite(healthy)
        for node, biomarkers in members({name: relations.categories[name] for name in shown}).items()
    }
    values = table.values[visits]
    cases = [values, *(np.where(changed & ~np.isnan(values), healthy, values) for changed in nodes.values())]
    frame = DataFrame(np.concatenate(cases), columns=list(names)).assign(
        series=np.repeat(np.arange(len(cases)), len(visits)), day=np.tile(exams["day"].iloc[visits], len(cases))
    )
    risks = predict(model, frame)["risk"].to_numpy().reshape(len(cases), -1)[:, list(visits).index(row)]
    actual, *others = logit(risks.clip(CERTAIN, 1 - CERTAIN))
    influence = {node: actual - other for node, other in zip(nodes, others, strict=True) if nodes[node].any()}
    verdict = f"{'Yes' if risks[0] >= card.threshold else 'No'}: risk {risks[0]:.2f}"
    return build_graph(relations, influence, "eye", shown=shown, verdict=verdict)
