"""One training epoch of the TRI-LSTM against a plain `LSTMCell` loop, on random values for 17 biomarkers.

Both sides start from the same weights, take the same batches, orders and masks, and must end with the same outputs.
Both have one thread, as in all training on biomarkers.
`ratio` is for one model with the default settings; the other cases are the paper's sizes, and five folds at once.
"""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.plain_tri_lstm import PlainTriLstm, draws
from benchmarks.timing import side_by_side
from glaucofed_clients.nodes.tabular.descent import one_thread
from glaucofed_common.models.tri_lstm_reading import single_visits
from glaucofed_common.settings.tri_lstm import TriLstmTask

BIOMARKERS = 17
CASES = {"default": ("default", 1), "paper": ("paper", 1), "five_folds": ("default", 5)}


def run(rows="3072") -> dict:
    with one_thread():
        cases = {name: measure(recipe, members, int(rows)) for name, (recipe, members) in CASES.items()}
    return {**cases.pop("default"), "rows": int(rows), **cases}


def measure(recipe, members, rows):
    task = TriLstmTask(name="benchmark", node="tabular", model="tri_lstm", recipe=recipe)
    network = task.network([""] * BIOMARKERS)
    weights = {
        name: torch.tensor(np.stack([parameter.initial] * members), dtype=torch.float32, requires_grad=True)
        for name, parameter in network.parameters(np.random.default_rng(0)).items()
    }
    plain = [PlainTriLstm(weights, member) for member in range(members)]
    values = torch.randn(members, rows, BIOMARKERS, generator=torch.Generator().manual_seed(0))
    batches = [(part, (part[..., :3].sum(2) > 0).float()) for part in values.split(task.batch, 1)]
    optimisers = [torch.optim.Adam(own, fused=True) for own in (weights.values(), *(one.parameters() for one in plain))]
    outputs = {}
    timing = side_by_side(
        lambda: outputs.update(ours=our_epoch(network, weights, optimisers[0], batches)),
        lambda: outputs.update(plain=plain_epoch(network, plain, optimisers[1:], batches)),
        repeats=5,
    )
    difference = float((outputs["ours"] - outputs["plain"]).abs().max())
    if difference > 1e-3:
        raise AssertionError(f"the outputs differ by {difference}")
    return {**timing, "largest_difference": difference}


def our_epoch(network, weights, optimiser, batches):
    """Train, and give the last batch's logits and losses."""
    generator = torch.Generator().manual_seed(0)
    for values, labels in batches:
        output = network.forward(weights, single_visits(values), generator)
        logits, loss = output.logits[..., 0], output.loss[..., 0]
        _step(optimiser, logits, loss, labels)
    return torch.stack([logits, loss], 1).detach()


def plain_epoch(network, models, optimisers, batches):
    generator = torch.Generator().manual_seed(0)
    for values, labels in batches:
        members, rows, inputs = values.shape
        outputs = []
        for model, optimiser, own, label, keys, readable, kept in zip(
            models, optimisers, values, labels, *draws(generator, network, members, inputs, rows), strict=True
        ):
            logits, loss, _ = model(own, own.isfinite(), readable, keys, kept, torch.zeros(rows, 1))
            _step(optimiser, logits, loss, label)
            outputs.append(torch.stack([logits, loss]).detach())
    return torch.stack(outputs)


def _step(optimiser, logits, loss, labels):
    optimiser.zero_grad()
    (binary_cross_entropy_with_logits(logits, labels, reduction="none") + loss).mean(-1).sum().backward()
    optimiser.step()
