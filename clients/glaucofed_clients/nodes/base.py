"""What a node is, and how it answers a round of training."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from glaucofed_clients.site import Site
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Arrays, Instruction, Sum, Update
from glaucofed_common.results import Results


class Node(Protocol):
    """Built once per site from the `Site`, and kept warm. It may cache, but only what it can compute again."""

    def answer(self, instruction: Instruction) -> Update:
        """Do one step. On the final one: adapt, score every arm, and keep the model with `site.models.publish`."""

    def pooled(self, sites: Mapping[str, Site], final: Instruction) -> dict[str, Results]:
        """Simulation only: train the same model on all sites' data together, and give "pooled/METRIC" per site."""


def weight_update(
    instruction: Instruction,
    trained: Arrays,
    *,
    share: float,
    patients: int,
    loss: float,
    held: Mapping[str, ArrayLike] | None = None,
) -> dict[str, Sum]:
    """The sums that answer `plans.training.train`.

    `share`, in (0, 1], is this site's weight in the average: keep the sum over sites near 1 or above, for precision.
    `held` multiplies it per tensor, in the shape that the plan gave; it is zero where this site has nothing to say,
    or too few patients. Under differential privacy `trained` must come from `privacy.Mechanism`, and `share` and
    `held` from no patient's data; the loss is then withheld.
    """
    noised = instruction.privacy is not None
    sums = {"loss": Sum([min(loss, 1e3) * share, share], patients)}
    for name, after in trained.items():
        spec = instruction.sums.get(f"change/{name}")
        if spec is None:
            continue
        change = after - instruction.arrays[name]
        if not np.isfinite(change).all():
            raise Refusal("training diverged at this site; lower the learning rate")
        part = np.broadcast_to(share * np.asarray((held or {}).get(name, 1.0)), instruction.sums[f"share/{name}"].shape)
        sums[f"change/{name}"] = Sum(np.clip(change, spec.low, spec.high) * part.astype(np.float32), patients, noised)
        sums[f"share/{name}"] = Sum(part, patients, noised)
    return sums
