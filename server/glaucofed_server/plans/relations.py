"""The TRI-LSTM's plan: the biomarker plan, with one more round that gathers the consortium's decision graph."""

from collections.abc import Sequence

import numpy as np

from glaucofed_common.graph import (
    HEALTHY,
    IOP,
    LARGEST_TERM,
    RELATIONS,
    Relations,
    build_graph,
    find_links,
    members,
)
from glaucofed_common.graph_definitions import Definitions, definitions
from glaucofed_common.messages import Array, Arrays, SumSpec
from glaucofed_common.settings.tri_lstm import TriLstmTask
from glaucofed_server.plans.base import Consortium, Outcome, Plan
from glaucofed_server.plans.biomarkers import finish, train_model

LEAST_CORRELATION = 0.15  # with IOP, for IOP to help in predicting a category
LIMIT = 1e7 * LARGEST_TERM**2
WITHHELD = "no relation sums left any site: they have too few patients, or differential privacy is on"


def plan(task: TriLstmTask, consortium: Consortium) -> Plan:
    fit = yield from train_model(consortium)
    inputs, known = fit.setup.layout.inputs, consortium.biomarkers
    expected = Relations.expected(inputs, known)
    nodes, count = list(members(expected.categories)), len(inputs)
    shapes = {
        "rise": (3, count, count),
        "group_rise": (3, count),
        "with_iop": (3, count),
        "influence": (3, len(nodes)),
        "healthy": (2, count),
    }
    specs = {name: SumSpec(shape, -LIMIT, LIMIT) for name, shape in shapes.items()}
    arithmetic = definitions(inputs, known)
    values = {"categories": expected.categories, "definitions": arithmetic}
    sums = (yield fit.instruct(RELATIONS, sums=specs, values=values)).sums

    relations = _relations(expected, arithmetic, sums)
    healthy = fit.setup.mean[-1] + fit.setup.sd[-1] * _mean(sums["healthy"])
    outcome = yield from finish(fit, {RELATIONS: relations.model_dump(mode="json"), HEALTHY: _known(inputs, healthy)})
    assert outcome.model
    if not sums["rise"].any():
        return Outcome(outcome.model, {**outcome.details, "graph": None, "graph_withheld": WITHHELD})
    influence = _known(nodes, _mean(sums["influence"]))
    graph = build_graph(relations, influence, "consortium", shown=outcome.model.card.biomarkers)
    return Outcome(outcome.model, {**outcome.details, "graph": graph.model_dump(mode="json")})


def _relations(expected: Relations, arithmetic: Definitions, sums: Arrays) -> Relations:
    names = list(expected.categories)
    rise, group_rise = sums["rise"], sums["group_rise"]
    links = find_links(names, _mean(rise), _mean(group_rise), _error(rise), arithmetic)
    correlation = np.abs(_mean(sums["with_iop"]))
    helps = correlation >= np.fmax(LEAST_CORRELATION, 2.5 * _error(sums["with_iop"]))
    categories = np.array(list(expected.categories.values()))
    seen_with_iop = np.isfinite(correlation) & (np.array(names) != IOP)
    apart = set(categories[seen_with_iop]) - set(categories[seen_with_iop & helps])
    return expected.model_copy(update={"links": links, "apart": tuple(sorted(map(str, apart)))})


def _mean(moments: Array, power: int = 1) -> Array:
    """From the patients, and their sums of each power; NaN where there are none."""
    return np.asarray(moments[power] / np.where(moments[0] > 0.5, moments[0], np.nan))


def _error(moments: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(_mean(moments, 2) - _mean(moments) ** 2, 0) / np.maximum(moments[0] - 1, 1)))


def _known(names: Sequence[str], values: Array) -> dict[str, float]:
    return {name: float(f"{value:.4g}") for name, value in zip(names, values, strict=True) if np.isfinite(value)}
