"""Federated averaging, with its server optimisers and robust variants."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glaucofed_common.errors import Failure
from glaucofed_common.messages import Array, Arrays, Instruction, SumSpec
from glaucofed_common.runfile import Task
from glaucofed_server.plans.base import Steps, Totals

MOMENTUM = 0.9
TRIM = 0.2


def train(
    first: Instruction, rounds: int, *, shares: Mapping[str, tuple[int, ...]] | None = None, limit: float = 1.0
) -> Steps[dict[str, Array]]:
    """Train `first.arrays` for rounds `first.round` + 1 and on, and return them. Nodes answer with `weight_update`.

    A site sends each tensor's change times its share, and the share. `shares` gives the shape of a tensor's share
    where it is not one number, so that a biomarker's parameters are averaged only among the sites that hold it.
    `limit` bounds one weight's change in a round. Tensors that are not floats are never averaged.
    """
    weights = dict(first.arrays)
    trained = [name for name, tensor in weights.items() if tensor.dtype.kind == "f"]
    sums = {"loss": SumSpec((2,), 0, 1e4), **first.sums}
    for name in trained:
        sums[f"change/{name}"] = SumSpec(weights[name].shape, -limit, limit, bits=32)
        sums[f"share/{name}"] = SumSpec((shares or {}).get(name, ()), 0, 1)
    moments = {name: (np.zeros(()), np.zeros(())) for name in trained}
    learned = False
    for number in range(first.round + 1, first.round + rounds + 1):
        totals = yield replace(first, round=number, arrays=dict(weights), sums=sums)
        for name in trained:
            change = np.clip(combine(totals, name, first.task.aggregation), -limit, limit)
            learned |= bool(change.any())
            step, moments[name] = server_step(change, moments[name], first.task)
            weights[name] = np.asarray(weights[name] + step, dtype=weights[name].dtype)
    if not learned:
        raise Failure(
            f"task '{first.task.name}' trained nothing: no site has enough labelled training patients "
            "(its policy's min_patients, 10 by default); a diagnosis needs some with and some without glaucoma"
        )
    return weights


def combine(totals: Totals, name: str, aggregation: str) -> Array:
    """One tensor's change over the sites that have a share in it; zero where none has."""
    if aggregation == "mean":
        return _unweighted(totals.sums, name, 0.0)
    changes = np.sort([_unweighted(terms, name, np.nan) for terms in totals.terms.values()], axis=0)  # NaN sorts last
    count = np.isfinite(changes).sum(axis=0)
    most = (count - 1) // 2
    cut = most if aggregation == "median" else np.minimum(np.ceil(TRIM * count), most)
    rank = np.arange(len(changes)).reshape(-1, *[1] * (changes.ndim - 1))
    with warnings.catch_warnings(action="ignore"):  # a weight that no site holds has an empty mean
        return np.asarray(np.nan_to_num(np.nanmean(np.where((rank >= cut) & (rank < count - cut), changes, np.nan), 0)))


def _unweighted(sums: Arrays, name: str, absent: float) -> Array:
    change, share = sums[f"change/{name}"], sums[f"share/{name}"]
    return np.asarray(np.divide(change, share, out=np.full(change.shape, absent), where=share > 0))


def server_step(change: Array, moments: tuple[Array, Array], task: Task) -> tuple[Array, tuple[Array, Array]]:
    """The step that the server takes for an averaged change, and the optimiser's new moments."""
    if task.optimiser == "fedavg":
        return change * (task.server_rate or 1.0), moments
    first = MOMENTUM * moments[0] + change
    if task.optimiser == "fedavgm":
        return first * (task.server_rate or 0.3), (first, moments[1])
    second = 0.99 * moments[1] + 0.01 * change**2
    return (task.server_rate or 0.03) * (1 - MOMENTUM) * first / (np.sqrt(second) + 1e-3), (first, second)
