from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.plain_tri_lstm import PlainTriLstm, draws
from glaucofed_common.models import tri_lstm_cells
from glaucofed_common.models.network import Batch
from glaucofed_common.models.tri_lstm import TriLstm
from glaucofed_common.models.tri_lstm_cells import take_turns
from glaucofed_common.models.tri_lstm_heads import cross_entropy

MEMBERS, INPUTS = 2, 5
NETWORK = TriLstm(INPUTS, width=3, hidden=4)


def random_weights(network=NETWORK):
    rng = np.random.default_rng(0)
    return {
        name: torch.tensor(rng.normal(0, 0.5, (MEMBERS, *part.initial.shape)), dtype=torch.float32, requires_grad=True)
        for name, part in network.parameters(rng).items()
    }


def random_batch(series, visits):
    """A fifth of the values are absent, and the series differ in length."""
    generator = torch.Generator().manual_seed(1)
    valid = torch.arange(visits) <= torch.randint(visits, (MEMBERS, series, 1), generator=generator)
    present = (torch.rand(*valid.shape, INPUTS, generator=generator) > 0.2) & valid[..., None]
    elapsed = torch.rand(valid.shape, generator=generator) * (torch.arange(visits) > 0)
    return Batch(torch.randn(present.shape, generator=generator) * present, present, elapsed, valid)


def score(batch):
    return NETWORK.forward(random_weights(), batch, None).logits.detach()


@pytest.mark.parametrize("cells", [1, 2])
def test_the_written_backward_pass_is_the_gradient(cells):
    shapes = (4, 2, 3, 2), (2, cells, 8, 2 * cells + 4), (2, cells, 2, 2, 2)
    generator = torch.Generator().manual_seed(0)
    arguments = [torch.randn(shape, generator=generator, dtype=torch.double, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(take_turns, arguments, fast_mode=True)


def test_the_heads_written_backward_pass_is_the_gradient():
    generator = torch.Generator().manual_seed(0)
    weights = {name: weight.double() for name, weight in random_weights().items() if name.startswith("heads.")}
    outputs, kept, values = (
        torch.randn(shape, generator=generator, dtype=torch.double)
        for shape in ((3, 2, MEMBERS, 4, 6), (2, MEMBERS, 4, 6), (MEMBERS, INPUTS, 6))
    )
    seen = torch.randint(2, (3, 2, *values.shape), generator=generator).double()

    def losses(outputs, *own):
        return cross_entropy(dict(zip(weights, own, strict=True)), outputs, seen, values, kept)

    assert torch.autograd.gradcheck(losses, [outputs.requires_grad_(), *weights.values()], fast_mode=True)


@pytest.mark.parametrize(("linear", "as_on_a_gpu"), [(True, False), (False, False), (True, True)])
def test_training_gives_the_outputs_and_gradients_of_an_lstmcell_loop(linear, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr(tri_lstm_cells, "quickest", lambda *tensors: (torch, tensors))
    network = replace(NETWORK, linear=linear)
    weights, batch = random_weights(network), random_batch(12, 1)
    ours = network.forward(weights, batch, torch.Generator().manual_seed(2))
    (ours.logits + ours.loss).sum().backward()
    for member, chance in enumerate(
        zip(*draws(torch.Generator().manual_seed(2), network, MEMBERS, INPUTS, 12), strict=True)
    ):
        plain, (keys, readable, kept) = PlainTriLstm(weights, member), chance
        values, present = batch.values[member, :, 0], batch.present[member, :, 0]
        logits, loss, _ = plain(values, present, readable, keys, kept, batch.elapsed[member])
        (logits + loss).sum().backward()
        torch.testing.assert_close(ours.logits[member, :, 0], logits)
        torch.testing.assert_close(ours.loss[member, :, 0], loss)
        torch.testing.assert_close(weights["direction"].grad[member], plain.direction.grad, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(weights["judge"].grad[member, 0, :, :4], plain.cells[2].weight_hh.grad)


def test_gradients_reach_an_earlier_visit():
    batch, weights = random_batch(4, 3), {name: weight.double() for name, weight in random_weights().items()}
    batch = replace(batch, values=batch.values.double(), elapsed=batch.elapsed.double())

    def logits(readers, judge):
        return NETWORK.forward(weights | {"readers": readers, "judge": judge}, batch, None).logits

    assert torch.autograd.gradcheck(logits, [weights["readers"], weights["judge"]], fast_mode=True)


def test_scoring_a_series_equals_an_lstmcell_loop_that_carries_the_third_state():
    batch = random_batch(6, 4)
    for member, ours in enumerate(score(batch)):
        plain, expected = PlainTriLstm(random_weights(), member), torch.zeros(6, 4)
        for keys in NETWORK.orders():
            state = None
            for visit in range(4):
                values, present = batch.values[member, :, visit], batch.present[member, :, visit]
                elapsed = batch.elapsed[member, :, [visit]]
                logits, _, state = plain(values, present, present, keys, torch.ones(3, 1, 1), elapsed, state)
                expected[:, visit] += logits.detach() / 2
        torch.testing.assert_close(ours[batch.valid[member]], expected[batch.valid[member]])


def test_a_verdict_depends_on_earlier_visits_and_their_time_but_on_no_later_visit_or_other_eye():
    batch = random_batch(8, 3)
    whole = score(batch)
    alone = score(Batch(*(part[:, 3:4, :2] for part in vars(batch).values())))
    known = batch.valid[:, 3:4, :2]
    torch.testing.assert_close(alone[known], whole[:, 3:4, :2][known])

    second = batch.valid[..., 1]
    other_past = replace(batch, values=batch.values * torch.tensor([-1.0, 1, 1])[:, None])
    for changed in other_past, replace(batch, elapsed=batch.elapsed * 5):
        assert (score(changed) - whole)[..., 1][second].abs().mean() > 1e-4


def test_training_cannot_tell_a_gap_from_an_average_value():
    batch = random_batch(12, 1)
    filled = replace(batch, present=torch.ones_like(batch.present))
    gapped, full = (NETWORK.forward(random_weights(), b, torch.Generator().manual_seed(0)) for b in (batch, filled))
    torch.testing.assert_close(gapped.logits, full.logits)
    assert not torch.allclose(gapped.loss, full.loss)  # the heads are not scored on a gap


def test_one_members_gradient_comes_from_its_own_rows_alone():
    """Differential privacy rests on this: there, each member is one patient."""
    batch, gradients = random_batch(1, 3), []
    for factor in 1, -2:
        weights = random_weights()
        changed = replace(batch, values=batch.values * torch.tensor([1, factor])[:, None, None, None])
        output = NETWORK.forward(weights, changed, torch.Generator().manual_seed(0))
        ((output.logits + output.loss) * batch.valid).sum().backward()
        gradients.append(torch.cat([tensor.grad.flatten(1) for tensor in weights.values()], 1))
    assert torch.equal(gradients[0][0], gradients[1][0])
    assert not torch.allclose(gradients[0][1], gradients[1][1])
