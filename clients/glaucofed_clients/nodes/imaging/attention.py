"""Grad-CAM at an early and a late layer, and how much of it falls on the vessels and on the disc."""

import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from pandas import DataFrame
from PIL import Image
from torch import Tensor, nn

from glaucofed_clients.nodes.imaging.cohort import series_rows
from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_clients.nodes.imaging.predict import CANNOT, one_series, predictor
from glaucofed_clients.nodes.imaging.views import as_images, middle
from glaucofed_clients.photos.prepare import Prepared
from glaucofed_clients.photos.quality import Unusable
from glaucofed_common.errors import InputError
from glaucofed_common.evaluation import evaluate_means
from glaucofed_common.messages import Array
from glaucofed_common.modelfolder import Model
from glaucofed_common.models.cnn_lstm import CnnLstm
from glaucofed_common.models.cnn_lstm_heads import RegionHead
from glaucofed_common.models.hardware import seeded
from glaucofed_common.results import Results

PATIENTS = 20  # whose first photo is measured at the end of a task
OVERLAY = 320  # pixels


@dataclass(frozen=True)
class Overlays:
    """PNG files of what the network saw of one visit, bare and under each heat map."""

    photo: bytes
    early: bytes
    late: bytes


def overlays(model: Model, exams: DataFrame, exam: int, cache: Path | None = None) -> Overlays:
    """What raises the risk of the examination with this id. `exams` holds it, and its eye's earlier visits."""
    own = (exams["exam"] == exam).to_numpy() & exams["photo"].notna().to_numpy()
    if not own.any():
        raise InputError(f"examination {exam} has no photo")
    rows = next(rows for rows in series_rows(exams, exams["photo"].notna().to_numpy()) if own[rows].any())
    *earlier, last = rows[: own[rows].argmax() + 1]
    ready, photos = predictor(model), exams["photo"].to_numpy()
    encoder = ready.encoder
    try:
        prepared = encoder.frame(photos[last])
    except Unusable as reason:
        raise InputError(f"{CANNOT}: {reason}") from None
    with ready.reading(photos[earlier], cache) as read:
        history = {row: one for row, one in zip(earlier, read, strict=True) if isinstance(one, Tensor)}
    image = middle(as_images(encoder.square(prepared)[None]), encoder.task.size)
    with ready.lock:
        heat = grad_cam(encoder.network, image, list(history.values()), exams["day"].to_numpy(float)[[*history, last]])
    shown = prepared.square(OVERLAY)
    return Overlays(_png(shown), _png(_painted(shown, heat["early"])), _png(_painted(shown, heat["late"])))


def grad_cam(network: CnnLstm, image: Tensor, earlier: Sequence[Tensor], days: Array) -> dict[str, Array]:
    """The "early" and "late" heat of (1, 3, size, size), as (size, size) from 0 to 1, after `earlier` features."""
    tap = _Tap()
    with network.backbone.early_layer().register_forward_hook(tap), torch.enable_grad():
        maps = network.maps(image.detach().requires_grad_())
        logit = network.head(one_series([*earlier, network.pool(maps)], days), False).logits[-1]
    early, *late = torch.autograd.grad(logit, [tap.output, *maps], materialize_grads=True)
    # The default head weighs each ring differently, which a gradient averaged over the whole map would hide.
    read = [(maps[-1], _averaged(late[-1]))] if network.task.recipe == "paper" else list(zip(maps, late, strict=True))
    return {"early": _heat([(tap.output, _averaged(early))], image), "late": _heat(read, image)}


def _averaged(gradient: Tensor) -> Tensor:
    return gradient.float().mean(dim=(2, 3), keepdim=True)


def _heat(weighted: Sequence[tuple[Tensor, Tensor]], image: Tensor) -> Array:
    """What maps under their weights add to the log-odds per area, where that is positive, from 0 to 1."""
    heat = torch.zeros_like(image[0, 0])
    for grid, weights in weighted:
        added = (grid.detach().float() * weights).sum(dim=1, keepdim=True)
        heat += added.numel() * nn.functional.interpolate(added, heat.shape, mode="bilinear")[0, 0]
    heat = heat.relu()
    return (heat / (heat.max() or 1)).cpu().numpy()


class _Tap:
    """A forward hook that keeps a layer's output, safe from the in-place activation that may follow."""

    output: Tensor

    def __call__(self, _layer: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
        if not output.requires_grad:  # another thread is scoring a photo
            return output
        self.output = output
        return output.clone()


def attention_results(encoder: Encoder, exams: DataFrame, seed: int) -> Results:
    """The share of each heat map on vessels and disc: of this network, of a random one, and of an even map."""
    networks = {"federated": encoder.network, "random": _random_network(encoder, seed)}
    chosen = exams.sort_values("label", ascending=False, kind="stable").drop_duplicates("draw").head(PATIENTS)
    shares: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for photo in chosen["photo"]:
        prepared = encoder.frame(photo)
        square, size = encoder.square(prepared), encoder.task.size
        vessels = middle(torch.tensor(encoder.vessels(prepared, square)), size).numpy() > 0.5
        image = middle(as_images(square[None]), size)
        heats = {arm: grad_cam(network, image, [], np.zeros(1)) for arm, network in networks.items()}
        for place, mask in ("vessels", vessels), ("disc", _disc_mask(prepared, size)):
            for layer in "early", "late":
                for arm, heat in heats.items():
                    even_if_cold = heat[layer] + 1e-9
                    shares[f"{layer}_{place}"][arm].append(even_if_cold[mask].sum() / even_if_cold.sum())
                shares[f"{layer}_{place}"]["area"].append(mask.mean())
    return {
        f"attention/{subject}/{path.removesuffix('/share')}".replace("gain/", "minus_"): result
        for subject, arms in shares.items()
        for path, result in evaluate_means(chosen["draw"], arms, "share").items()
    }


def _random_network(encoder: Encoder, seed: int) -> CnnLstm:
    with seeded(seed):
        network = CnnLstm(encoder.task)
        if isinstance(network.head, RegionHead):  # it starts at zero, which would give no gradient
            network.head.disc.reset_parameters()
            network.head.scale.fill_(1)
    return network


def _disc_mask(prepared: Prepared, size: int) -> Array:
    places = ((np.arange(size) + 0.5) / size - 0.5) * prepared.side
    disc = prepared.disc
    return np.asarray(np.hypot(places + prepared.x - disc.x, places[:, None] + prepared.y - disc.y) < disc.radius)


def _painted(photo: Array, heat: Array) -> Array:
    heat = np.asarray(Image.fromarray(heat).resize(photo.shape[1::-1], Image.Resampling.BILINEAR))
    opacity = 0.6 * np.sqrt(heat)[..., None]
    grey = photo.mean(axis=2, keepdims=True)
    return np.asarray((1 - opacity) * grey + opacity * 255 * colormaps["turbo"](heat)[..., :3], np.uint8)


def _png(image: Array) -> bytes:
    content = io.BytesIO()
    Image.fromarray(image).save(content, "PNG")
    return content.getvalue()
