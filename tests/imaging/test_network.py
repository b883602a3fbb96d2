import numpy as np
import pytest
import timm
import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import nn

from glaucofed_clients.nodes.imaging.attention import grad_cam
from glaucofed_common.config import parse
from glaucofed_common.errors import InputError
from glaucofed_common.models.cnn_lstm import CnnLstm, probes
from glaucofed_common.models.cnn_lstm_backbone import Backbone
from glaucofed_common.models.cnn_lstm_heads import (
    CAMERAS,
    REGIONS,
    SIGN_SLOPES,
    SIGNS,
    SIGNS_FAMILIAR,
    SIGNS_STRANGE,
    VESSELS,
    WHOLE,
    PaperHead,
    RegionHead,
    Visits,
)
from glaucofed_common.models.cnn_lstm_layers import FoldedConv
from glaucofed_common.models.hardware import has_bfloat16
from glaucofed_common.settings.cnn_lstm import MOBILENET, CnnLstmTask


def task(**keys):
    return parse(CnnLstmTask, {"name": "photos", "node": "imaging", "model": "cnn_lstm", **keys}, "run.toml")


def random_head(kind):
    torch.manual_seed(0)
    head, shape = (PaperHead(12), (12,)) if kind == "paper" else (RegionHead(5), (REGIONS, 5))
    for tensor in head.parameters():
        torch.nn.init.normal_(tensor, std=0.4)
    if kind != "paper":
        head.scale.fill_(1)
    return head, torch.randn(23, *shape)


def logits(head, features, lengths, prior=False, pace=1.0):
    years = torch.cat([pace * torch.arange(length) for length in lengths])
    return head(Visits(features[: sum(lengths)], lengths, years), prior).logits.detach().numpy()


@pytest.mark.parametrize("kind", ["default", "paper"])
def test_a_visit_depends_on_earlier_visits_of_its_eye_and_on_nothing_else(kind):
    head, features = random_head(kind)
    together = logits(head, features, (2, 20, 1))
    for visits in 1, 2, 15, 20:
        assert logits(head, features[2:], (visits,)) == pytest.approx(together[2 : 2 + visits], abs=1e-5)
    assert logits(head, features[3:], (1,))[0] != pytest.approx(together[3], abs=1e-3)


def test_the_time_between_visits_counts():
    head, features = random_head("default")
    slow, fast = logits(head, features, (3,), pace=2.0), logits(head, features, (3,), pace=0.1)
    assert slow[0] == fast[0] and slow[2] != pytest.approx(fast[2], abs=1e-3)


def test_without_the_preference_the_vessel_map_changes_nothing():
    head, features = random_head("default")
    unmapped = features.clone()
    unmapped[:, VESSELS] = torch.nan
    assert np.array_equal(logits(head, features, (4,)), logits(head, unmapped, (4,)))
    assert not np.array_equal(logits(head, features, (4,), prior=True), logits(head, features, (4,)))


def test_a_whole_photo_from_a_strange_camera_leaves_the_verdict_to_the_disc():
    head, features = random_head("default")
    other = features.clone()
    other[:, WHOLE] += 1
    assert logits(head, other, (1,)) != logits(head, features, (1,))
    features[:, CAMERAS.start, 1] = other[:, CAMERAS.start, 1] = 9
    assert logits(head, other, (1,)) == logits(head, features, (1,))


@pytest.mark.parametrize(
    ("trait", "trained", "share"), [(0.0, 1, SIGNS_FAMILIAR), (9.0, 1, SIGNS_STRANGE), (0.0, 0, SIGNS_STRANGE)]
)
def test_the_signs_count_for_more_on_a_strange_camera_or_framing(trait, trained, share):
    head, crop = random_head("default")
    crop[:, WHOLE] = crop[:, CAMERAS.start] = torch.nan
    crop[:, CAMERAS.start + 1] = trait
    head.scale[CAMERAS.start + 1] = trained
    paler = crop.clone()
    paler[:, SIGNS, 0] += 1
    assert logits(head, paler, (1,)) - logits(head, crop, (1,)) == pytest.approx(share * SIGN_SLOPES[0], abs=1e-4)


def test_a_model_that_lacks_a_tensor_is_refused():
    small = task(backbone=MOBILENET, size=32)
    weights = CnnLstm(small).weights()
    assert CnnLstm.running(small, weights).head.scale.shape == weights["head.scale"].shape
    del weights["backbone.net.conv_stem.conv.weight"]
    with pytest.raises(InputError, match=r"no tensor backbone\.net\.conv_stem"):
        CnnLstm.running(small, weights)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("fast", [False, True])
def test_a_folded_layer_has_the_gradients_of_the_plain_ones(stride, fast):
    torch.manual_seed(0)
    conv, norm = nn.Conv2d(16, 16, 3, stride, 1, groups=16, bias=False), BatchNormAct2d(16, act_layer=nn.ReLU6).eval()
    norm.running_mean.normal_()
    images = (6 * torch.randn(2, 16, 9, 10)).to(memory_format=torch.channels_last).requires_grad_()
    with torch.autocast("cpu", enabled=fast and has_bfloat16()):
        folded = FoldedConv(conv, norm)(images).float()
    plain, wanted = norm(conv(images)), [images, conv.weight, norm.weight, norm.bias]
    inside = (plain - 3).abs() < 2.8  # rounding may put a value on the other side of a clamp
    upstream = torch.randn_like(plain) * (inside if fast else 1)
    for ours, theirs in zip(*(torch.autograd.grad(out, wanted, upstream) for out in (folded, plain)), strict=True):
        assert (ours - theirs).norm() < (0.02 if fast else 1e-5) * theirs.norm()


def test_folding_batchnorm_keeps_the_pretrained_network_and_its_statistics():
    images, backbone = probes(2, 64).cpu(), Backbone(task(recipe="paper", size=64), "pretrained").train()
    before = {name: buffer.clone() for name, buffer in backbone.named_buffers()}
    plain = timm.create_model(MOBILENET, pretrained=True).eval()
    torch.testing.assert_close(backbone(images)[0], plain.forward_features(images), atol=2e-3, rtol=1e-3)
    gradients = [
        torch.autograd.grad(net(images.requires_grad_())[0].square().sum(), images)[0]
        for net in (lambda x: backbone(x)[0], plain.forward_features)
    ]
    assert torch.cosine_similarity(*(gradient.flatten() for gradient in gradients), dim=0) > 0.999
    assert before and all(buffer.equal(before[name]) for name, buffer in backbone.named_buffers())


@pytest.mark.parametrize(
    ("backbone", "size", "layers"),
    [
        ("resnet10t", 64, [2, 3]),
        ("convnext_atto", 64, []),
        ("test_vit", 64, []),
        ("swin_tiny_patch4_window7_224", 64, []),
    ],
)
def test_other_timm_families_give_features_and_heat(backbone, size, layers):
    torch.manual_seed(0)
    network = CnnLstm(task(backbone=backbone, size=size, layers=layers))
    network.head.disc.reset_parameters()
    network.head.scale.fill_(1)
    assert network.pool(network.maps(probes(2, size))).shape == (2, REGIONS, network.channels)
    heats = grad_cam(network, probes(1, size), [], np.zeros(1))
    assert all(heat.shape == (size, size) and heat.max() in (0, 1) for heat in heats.values())
    assert heats["early"].any() or heats["late"].any()


@pytest.mark.parametrize(("ring", "inner"), [(0, 1.0), (2, 0.0)])
def test_the_late_heat_lies_in_the_ring_that_the_head_reads(ring, inner):
    torch.manual_seed(0)
    network, image = CnnLstm(task(backbone=MOBILENET, size=128)), probes(1, 128)
    network.head.scale.fill_(1)
    network.head.disc.weight.data.view(4, -1)[ring] = network.pool(network.maps(image))[0, ring]
    heat = grad_cam(network, image, [], np.zeros(1))["late"]
    assert heat[32:96, 32:96].sum() / heat.sum() == pytest.approx(inner, abs=0.15)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backbone": "resnet18x"}, "did you mean 'resnet18"),
        ({"backbone": "hf-hub:someone/net"}, "backbone"),
        ({"backbone": MOBILENET, "layers": [9]}, "layers"),
        ({"recipe": "paper", "tune": False}, "tune"),
        ({"endpoint": "disk"}, "did you mean 'disc'"),
    ],
)
def test_a_wrong_key_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        CnnLstm(task(**keys))
