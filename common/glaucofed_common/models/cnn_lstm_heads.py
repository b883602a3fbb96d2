"""From each photo's features to a log-odds per visit. Series lie end to end, so no padding is ever computed."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence

# A photo's features have one row per region. A row is NaN where the photo does not give it.
DISC, VESSELS, WHOLE = slice(0, 3), 3, slice(4, 7)  # cup, rim and surround; along vessels; rings of the whole retina
NEAR = slice(0, 4)
# The last rows start with a few numbers that no network gave, and are zero after them.
CAMERAS = slice(7, 9)  # what tells cameras apart: a whole photo has the first row, and a crop the second
SIGNS = 9  # the rim's pallor and the vessels' faintness
REGIONS = 10
CHANGES = 8  # directions in which change since the first visit is read
SIGN_MIDDLES, SIGN_SLOPES = (0.075, 1.2), (6.0, 2.5)  # a sign's usual value, and log-odds per unit: about 1 per SD
# What is learnt holds best on the cameras that it was learnt on, so these shares of the log-odds depend on the camera.
WHOLE_SHARE = 0.65  # on a familiar one; none on a strange one
SIGNS_FAMILIAR, SIGNS_STRANGE = 0.1, 0.55  # of the rest
FAMILIAR, STRANGE = 3.0, 4.5  # the largest z-score in a photo's row of CAMERAS
TOLERANCE = 0.05  # added to that row's standard deviations
CHANGE_DECAY = 0.1  # of the weight decay: a change is small beside the differences between eyes


@dataclass(frozen=True)
class Visits:
    features: Tensor  # (photos, ...), each series oldest first
    lengths: tuple[int, ...]
    years: Tensor  # (photos,), since the first visit of the series


@dataclass(frozen=True)
class Verdict:
    logits: Tensor  # (photos,)
    branches: Tensor  # (branches, photos): each is trained on its own, so that none leans on another
    used: Tensor  # as `branches`: whether a photo has that branch


class Recurrence(nn.Module):
    """The paper's LSTMs of 16 and 8 units, with one output per visit."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first, self.second, self.out = nn.LSTM(inputs, 16), nn.LSTM(16, 8), nn.Linear(8, 1)

    def forward(self, inputs: Tensor, lengths: tuple[int, ...]) -> Tensor:
        packed = pack_sequence(list(torch.arange(len(inputs), device=inputs.device).split(lengths)), False)
        states = self.second(self.first(packed._replace(data=inputs[packed.data]))[0])[0].data
        logits: Tensor = self.out(states)[packed.data.argsort(), 0]
        return logits


class PaperHead(nn.Module):
    """The last feature map, flattened, straight into the LSTMs."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.damping = (256 / features) ** 0.5  # without it, so many inputs hold the gates shut from the first step
        # The first LSTM's input weights stand apart from it, because one plain product is faster than its own.
        self.gates, self.recurrence = nn.Linear(features, 4 * 16, bias=False), Recurrence(4 * 16)
        nn.init.uniform_(self.gates.weight, -0.25, 0.25)  # as an LSTM of 16 units starts
        nn.init.eye_(self.recurrence.first.get_parameter("weight_ih_l0")).requires_grad_(False)

    def forward(self, visits: Visits, prior: bool) -> Verdict:
        logits = self.recurrence(self.gates(visits.features) * self.damping, visits.lengths)
        return Verdict(logits, logits[None], torch.ones_like(logits[None], dtype=torch.bool))

    def decay(self, strength: float) -> None:
        """The paper has no weight decay."""


class RegionHead(nn.Module):
    """Blends linear verdicts on a photo's disc, its whole retina and its measured signs.

    From the second visit on, the LSTMs add what they make of the change.
    """

    mean: Tensor
    scale: Tensor  # one over the standard deviation; zero for a region that too few training patients had

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(REGIONS, channels))
        self.register_buffer("scale", torch.zeros(REGIONS, channels))
        self.disc, self.whole = nn.Linear(4 * channels, 1), nn.Linear(3 * channels, 1)
        self.change = nn.Linear(3 * channels, CHANGES, bias=False)
        self.recurrence = Recurrence(CHANGES + 3)
        for layer in self.disc, self.whole, self.recurrence.out:
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        nn.init.zeros_(self.change.weight[0])

    def forward(self, visits: Visits, prior: bool) -> Verdict:
        present = ~visits.features[..., 0].isnan() & (self.scale[:, 0] > 0)
        present[:, VESSELS] &= prior
        z = torch.where(present[..., None], (visits.features - self.mean) * self.scale, 0)
        familiar = self._familiarity(z[:, CAMERAS], present[:, CAMERAS])
        z = z / (3 * z.shape[2]) ** 0.5
        disc, whole = self.disc(z[:, NEAR].flatten(1))[:, 0], self.whole(z[:, WHOLE].flatten(1))[:, 0]
        shown = present[:, WHOLE].all(dim=1)
        signs = (visits.features[:, SIGNS, :2] - z.new_tensor(SIGN_MIDDLES)).nan_to_num() @ z.new_tensor(SIGN_SLOPES)
        near = torch.lerp(disc, signs, SIGNS_STRANGE + (SIGNS_FAMILIAR - SIGNS_STRANGE) * familiar)
        photo = torch.lerp(near, whole, WHOLE_SHARE * shown * familiar)
        history = self._history(z[:, DISC].flatten(1), photo.detach(), visits)
        return Verdict(photo + history, torch.stack([disc, whole]) + history, torch.stack([present[:, 0], shown]))

    def _familiarity(self, z: Tensor, present: Tensor) -> Tensor:
        """Per photo, 1 for a camera like those that were trained on, and 0 for another or for a new framing."""
        distance = (z.abs() / (1 + TOLERANCE * self.scale[CAMERAS])).amax(dim=(1, 2))
        return present.any(dim=1) * ((STRANGE - distance) / (STRANGE - FAMILIAR)).clamp(0, 1)

    def _history(self, z: Tensor, photo: Tensor, visits: Visits) -> Tensor:
        if max(visits.lengths) == 1:
            return torch.zeros_like(photo)
        lengths = torch.tensor(visits.lengths, device=z.device)
        first = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
        later = torch.arange(len(z), device=z.device) > first
        change = self.change(z - z[first])
        gap = torch.where(later, visits.years - visits.years.roll(1), 0)
        inputs = torch.column_stack([change, photo / 4, gap.log1p(), visits.years.log1p()])
        return torch.where(later, change[:, 0] + self.recurrence(inputs, visits.lengths), 0)

    def decay(self, strength: float) -> None:
        """Add the gradient of a ridge penalty on the weights that read features."""
        for layer, decay in (self.disc, strength), (self.whole, strength), (self.change, CHANGE_DECAY * strength):
            if layer.weight.grad is not None:
                layer.weight.grad.add_(layer.weight.detach(), alpha=decay)
