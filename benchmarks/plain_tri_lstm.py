"""The TRI-LSTM as one would first write it: `nn.LSTMCell` in a loop. The tests and the benchmark hold ours to it."""

import torch
from torch import nn
from torch.nn import functional

from glaucofed_common.models.tri_lstm_heads import CUT, HEAD_WEIGHTS, PULL


class PlainTriLstm(nn.Module):
    """One member of `weights`, in PyTorch's own layers."""

    def __init__(self, weights, member=0):
        super().__init__()
        own = {name: tensor[member].detach().clone() for name, tensor in weights.items()}
        self.hidden = hidden = len(own["verdict"])
        self.identity, self.direction, self.verdict = (
            nn.Parameter(own[name]) for name in ("identity", "direction", "verdict")
        )
        self.linear = nn.Parameter(own["heads.linear"]) if "heads.linear" in own else None
        self.cells = nn.ModuleList(_cell(weight, hidden) for weight in (*own["readers"], *own["judge"]))
        self.first = nn.ModuleList(_linear(weight) for weight in own["heads.hidden"])
        self.second = nn.ModuleList(_linear(weight.flatten(0, 1)) for weight in own["heads.output"])

    def forward(self, values, measured, readable, keys, kept, elapsed, state=None):
        """One visit: the logits (B,), the heads' loss (B,), and the third LSTM's state for the next visit.

        `values`, `measured`, `readable` and `keys` are (B, P), the dropout masks `kept` (3, B, H), `elapsed` (B, 1).
        """
        rows, count = len(values), readable.sum(1, keepdim=True)
        order = torch.where(readable, keys, 2).argsort(dim=1, stable=True)
        rank = torch.where(readable, order.argsort(1), values.shape[1] + 1)
        tokens = self.identity[order] + values.gather(1, order)[..., None] * self.direction[order]
        tokens = functional.pad(tokens * readable.gather(1, order)[..., None], (0, 0, 0, 1)).unbind(1)
        tertiles = (values >= -CUT).long() + (values > CUT).long()
        time = elapsed.log1p()

        h1 = c1 = h2 = c2 = values.new_zeros(rows, self.hidden)
        h3, c3 = state or (h1, c1)
        losses, counts = [0, 0], [0, 0]
        for t in range(max((int(count.max()) + 1) // 2, 1)):
            u, v, live = tokens[2 * t], tokens[2 * t + 1], 2 * t < count.clamp(min=1)
            h1, c1 = self.cells[0](torch.cat([h2, u], 1), (h1, c1))
            h2, c2 = self.cells[1](torch.cat([h1, v], 1), (h2, c2))
            h, c = self.cells[2](torch.cat([h1, h2, u, v, time], 1), (h3, c3))
            h3, c3 = torch.where(live, h, h3), torch.where(live, c, c3)
            for head, output in enumerate((h1, h2)):
                seen = rank <= 2 * t + head
                logits = self.second[head](functional.elu(self.first[head](output)) * kept[head]).view(rows, 3, -1)
                if self.linear is not None:
                    pull = PULL * functional.linear(values * seen, self.linear)
                    logits = logits + pull[:, None] * values.new_tensor([[-1], [0], [1]])
                scored = measured & ~seen & live
                losses[head] += (functional.cross_entropy(logits, tertiles, reduction="none") * scored).sum(1)
                counts[head] += scored.sum(1)
        loss = sum(weight * losses[head] / counts[head].clamp(min=1) for head, weight in enumerate(HEAD_WEIGHTS))
        return (h3 * kept[2]) @ self.verdict, loss, (h3, c3)


def draws(generator, network, members, inputs, rows):
    """The randomness that our network takes from `generator` for one batch: keys, what is readable, dropout masks."""
    keys, luck = torch.rand(2, members, inputs, rows, generator=generator).mT
    kept = torch.rand(3, members, network.hidden, rows, generator=generator).mT >= network.dropout
    return keys, luck >= network.masked, kept.transpose(0, 1) / (1 - network.dropout)


def _cell(weight, hidden):
    cell = nn.LSTMCell(weight.shape[1] - hidden - 1, hidden, dtype=weight.dtype)
    own, inputs, bias = weight[:, :hidden], weight[:, hidden:-1], weight[:, -1]
    cell.load_state_dict({"weight_hh": own, "weight_ih": inputs, "bias_ih": bias, "bias_hh": 0 * bias})
    cell.bias_hh.requires_grad_(False)
    return cell


def _linear(weight):
    layer = nn.Linear(weight.shape[1] - 1, len(weight), dtype=weight.dtype)
    layer.load_state_dict({"weight": weight[:, :-1], "bias": weight[:, -1]})
    return layer
