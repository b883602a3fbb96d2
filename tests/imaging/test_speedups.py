"""What makes reading photos fast must not change what is read."""

import pytest
import torch
from torch import nn

from glaucofed_clients.nodes.tabular.descent import one_thread
from glaucofed_clients.parallel import side_by_side
from glaucofed_common.models.cnn_lstm import CnnLstm, probes
from glaucofed_common.models.cnn_lstm_heads import DISC
from glaucofed_common.models.cnn_lstm_integers import IntegerLinear, use_integers
from glaucofed_common.models.hardware import has_int8, keep_to_one_core
from glaucofed_common.settings.cnn_lstm import CnnLstmTask


@pytest.fixture(autouse=True)
def exact_products(monkeypatch):
    """Where the product would not use torch's integer products, they can be slow or wrong."""
    if not has_int8():
        monkeypatch.setattr(torch, "_int_mm", lambda left, right: (left.double() @ right.double()).int())


def test_integer_products_are_close_for_faint_and_loud_tokens_and_exact_for_gradients():
    torch.manual_seed(0)
    plain = nn.Linear(96, 40).requires_grad_(False)
    layer, tokens = IntegerLinear(plain), torch.randn(2, 5, 96) * torch.tensor([0, 1e-3, 1, 1, 1e3])[:, None]
    error = (layer(tokens) - plain(tokens)).norm(dim=2)
    assert (error <= 0.02 * (plain(tokens) - plain.bias).norm(dim=2)).all() and error[:, 2:].all()
    assert layer(tokens[:, :3]).equal(layer(tokens)[:, :3])
    assert layer(tokens.requires_grad_()).equal(plain(tokens))
    assert layer.state_dict().keys() == plain.state_dict().keys()


@pytest.mark.system
def test_integers_move_the_default_backbones_features_less_than_another_eye_does():
    network = CnnLstm(CnnLstmTask(name="photos", node="imaging", model="cnn_lstm"), "pretrained").cpu()
    discs = probes(4, network.task.size).cpu()
    exact = network.pool(network.maps(discs))[:, DISC]
    use_integers(network.backbone)
    rounded = network.pool(network.maps(discs))[:, DISC]
    assert 0 < (rounded - exact).norm() < 0.25 * (exact - exact.roll(1, 0)).norm()


def test_workers_and_the_tabular_trainer_leave_other_threads_all_cores():
    def cores(setup):
        with side_by_side(lambda _: torch.get_num_threads(), range(20), setup=setup) as found:
            return set(found)

    usual = torch.get_num_threads()
    with one_thread():
        assert torch.get_num_threads() == 1
    assert cores(keep_to_one_core) == {1}
    assert cores(None) == {usual} == {torch.get_num_threads()}
