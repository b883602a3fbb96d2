"""What a trained TRI-LSTM says of how biomarkers depend on each other: the rises in its heads' loss."""

from collections.abc import Sequence

import numpy as np
import torch

from glaucofed_common.messages import Array
from glaucofed_common.models.network import Weights
from glaucofed_common.models.tri_lstm import narrow, read
from glaucofed_common.models.tri_lstm_heads import cross_entropy
from glaucofed_common.models.tri_lstm_reading import at_end, deal

READINGS_AT_ONCE = 1024


def rises(
    weights: Weights, z: Array, categories: Sequence[str], derived: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Per row of `z` (rows, P), in nats: R (rows, P, P) and G (rows, P). NaN where a value is absent.

    R[i, j] is the rise in loss on a hidden j when i is hidden too, and G[j] when all of j's category is. Whatever is
    `derived` (P, P) from i or j by arithmetic would give them away, so it is hidden throughout. `weights` are one
    member's.
    """
    present = ~np.isnan(z)
    columns = np.flatnonzero(present.any(axis=0))
    kinds, derived = np.array(categories)[columns], derived[np.ix_(columns, columns)]
    target = np.eye(len(columns), dtype=bool) | derived
    before = np.concatenate([derived[:, None] | target, target[None]])  # the last source is the category
    after = np.concatenate([target[:, None] | target, (target | (kinds[:, None] == kinds))[None]])
    hidden, case = np.unique(np.reshape([before, after], (-1, len(columns))), axis=0, return_inverse=True)

    narrowed = narrow(weights, torch.from_numpy(columns).to(weights["identity"].device))
    losses = _losses(narrowed, z[:, columns], hidden, rng)[
        :, case.reshape(2, -1, len(columns)), np.arange(len(columns))
    ]
    change = losses[:, 1] - losses[:, 0]
    rise, group_rise = np.full((*z.shape, z.shape[1]), np.nan), np.full(z.shape, np.nan)
    rise[:, columns[:, None], columns], group_rise[:, columns] = change[:, :-1], change[:, -1]
    return np.where(present[:, :, None] & present[:, None], rise, np.nan), np.where(present, group_rise, np.nan)


@torch.no_grad()
def _losses(weights: Weights, z: Array, hidden: Array, rng: np.random.Generator) -> Array:
    """(rows, cases, P): the second head's loss, once it has read all that a case (cases, P) does not hide."""
    device = weights["identity"].device
    values, present, keys, shown = (
        torch.tensor(array.T, device=device)
        for array in (np.nan_to_num(z), ~np.isnan(z), rng.random(z.shape, np.float32), ~hidden)
    )
    losses = []
    for part in torch.arange(len(z) * len(hidden), device=device).split(READINGS_AT_ONCE):
        row, case = part // len(hidden), part % len(hidden)
        readable = (present[:, row] & shown[:, case])[None]
        reading = deal(values[None, :, row], readable, keys[None, :, row])
        output = at_end(read(weights, reading)[1][1::2], reading.last)
        losses.append(cross_entropy(weights, output[None, None], readable.float()[None, None], reading.values)[0, 0, 0])
    return torch.cat(losses, 1).T.reshape(len(z), len(hidden), -1).cpu().numpy()
