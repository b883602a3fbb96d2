"""What a TRI-LSTM reads, and in which order: the biomarkers of a visit, and the visits of an eye.

Shapes: F members, B rows, P biomarkers, S steps, W the width of a token. Rows are the last axis.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from glaucofed_common.models.network import Batch


def single_visits(z: Tensor) -> Batch:
    """Z-scores (F, B, P), NaN where absent, as series of one visit each."""
    values = z[:, :, None]
    elapsed = torch.zeros_like(values[..., 0])
    return Batch(values.nan_to_num(), ~values.isnan(), elapsed, elapsed == 0)


@dataclass(frozen=True)
class Reading:
    """Each row's biomarkers in turn. One that is hidden or was not measured is left out, so rows differ in length."""

    chosen: Tensor  # (S, F, P, B): 1 for the biomarker that a step reads, all 0 past the row's end; S is even
    values: Tensor  # (F, P, B) z-scores
    last: Tensor  # (F, B): the last pair of steps that counts for the row

    def tokens(self, identity: Tensor, direction: Tensor) -> Tensor:
        """(S, F, W, B): a biomarker's identity plus its value times its direction. Both tables are (F, P, W)."""
        return identity.mT @ self.chosen + direction.mT @ (self.chosen * self.values)


def at_end(pairs: Tensor, last: Tensor) -> Tensor:
    """Each row's own `last` (F, B) entry of `pairs` (S / 2, F, H, B)."""
    return pairs.gather(0, last[None, :, None].expand(1, *pairs.shape[1:]))[0]


def deal(values: Tensor, readable: Tensor, keys: Tensor) -> Reading:
    """Read the `readable` ones of `values` (F, P, B) in the order of their `keys`, which lie in [0, 1]."""
    count = readable.sum(1)
    last = ((count - 1) // 2).clamp(min=0)
    steps = 2 * int(last.max()) + 2
    order = torch.where(readable, keys, 2).argsort(dim=1, stable=True).transpose(0, 1)[:steps]
    within = torch.arange(len(order), device=values.device)[:, None, None] < count
    chosen = values.new_zeros(steps, *values.shape)
    chosen.scatter_(2, order[:, :, None], within[:, :, None].to(values.dtype))
    return Reading(chosen, values, last)


@dataclass(frozen=True)
class Visits:
    """Padded series as rows in blocks: all first visits, then all second ones, and so on, the longest series first.

    A block's rows continue the first rows of the block before, and padding that no member needs is left out.
    """

    index: Tensor  # (F, B): each row's place among the (series, visits) of its member
    blocks: list[int]
    shape: torch.Size  # (F, series, visits)

    @classmethod
    def of(cls, valid: Tensor) -> "Visits":
        """`valid` (F, series, visits) is False for the padding at the end of a series."""
        longest_first = valid.sum(2).argsort(dim=1, descending=True, stable=True) * valid.shape[2]
        blocks = [size for size in valid.sum(1).amax(0).tolist() if size] or [1]
        index = torch.cat([longest_first[:, :size] + visit for visit, size in enumerate(blocks)], 1)
        return cls(index, blocks, valid.shape)

    def pack(self, padded: Tensor) -> Tensor:
        """(F, series, visits, P) as (F, P, B)."""
        index = self.index[..., None].expand(-1, -1, padded.shape[3])
        return padded.flatten(1, 2).gather(1, index).mT.contiguous()

    def unpack(self, rows: Tensor) -> Tensor:
        """(F, B) as (F, series, visits)."""
        return rows.new_zeros(self.shape).flatten(1).scatter(1, self.index, rows).view(self.shape)
