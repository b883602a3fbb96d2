import numpy as np
import torch

from glaucofed_common.models.contest_sets import SetMlps


def plain_logits(contest, weights, values):
    """(sets, sizes, folds, rows), one set and size at a time."""
    logits = []
    for number, reads in enumerate(contest.reads):
        first, own = weights[f"first.{number}"], values.nan_to_num()[..., list(reads)].mT
        signals = (first[..., :-1] @ own + first[..., -1:]).split(contest.widths, 1)
        for signal, (size, hidden) in zip(signals, contest.sizes.items(), strict=True):
            for layer in range(1, len(hidden) + 1):
                weight, bias = (weights[f"{size}.{layer}.{part}"][number] for part in ("weight", "bias"))
                signal = weight @ signal.relu() + bias
            logits.append(signal[:, 0])
    return torch.stack(logits).unflatten(0, (len(contest.reads), -1))


def test_the_written_backward_pass_equals_autograd():
    contest = SetMlps(((True, False, True), (True, True, True)), {"4": (4,), "5x3": (5, 3), "3x4x2": (3, 4, 2)})
    rng = np.random.default_rng(0)
    weights = {name: torch.tensor(rng.normal(size=array.shape)) for name, array in contest.initial(rng, 3).items()}
    values = torch.tensor(np.where(rng.random((3, 9, 3)) < 0.2, np.nan, rng.normal(size=(3, 9, 3))))
    slope = torch.tensor(rng.normal(size=(2, 3, 3, 9)))

    logits, backward = contest.forward(weights, values, None)
    gradients = backward(slope, torch.ones(2, 1, 3, 9))

    expected = plain_logits(contest, {name: weight.requires_grad_() for name, weight in weights.items()}, values)
    expected.backward(slope)
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(gradients, {name: weight.grad for name, weight in weights.items()})
