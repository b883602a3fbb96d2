"""Drawn fundus photos and angiograms, each with its true vessel mask."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from glaucofed.synthetic.tree import grow, render
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.messages import Array


@dataclass(frozen=True)
class Camera:
    retina: tuple[int, int, int]  # RGB of the background
    zoom: float = 1.0
    contrast: float = 1.0  # of vessels
    vignette: float = 0.35  # light lost at the field's edge
    noise: float = 2.0  # grey levels


CAMERAS = {
    "warm": Camera((200, 92, 42)),
    "pale": Camera((205, 128, 88), zoom=1.1, contrast=0.85, vignette=0.25, noise=1.5),
    "dark": Camera((146, 66, 30), zoom=1.0, contrast=1.1, vignette=0.45, noise=2.5),
    "wide": Camera((176, 104, 48), zoom=0.85, contrast=0.9, vignette=0.4),
}
FIELD = 0.48  # the field's radius, as a share of the side
COVERED = 0.4  # a pixel is in the mask once vessels cover this share of it


@dataclass(frozen=True)
class Drawing:
    image: Array  # uint8: (size, size, 3) for a photo, (size, size) for an angiogram
    vessels: Array  # bool (size, size)
    disc: tuple[float, float, float] | None = None  # x, y and radius in pixels


def draw_fundus(
    seed: int = 0,
    *,
    cup: float = 0.4,
    vessel_loss: float = 0.3,
    eye: str = "right",
    camera: Camera | str = "warm",
    size: int = 192,
    visit: int = 0,
) -> Drawing:
    """A colour photo. `seed` fixes the eye's anatomy, and `visit` the exposure, aim and noise of this shot.

    `cup` is the vertical cup/disc ratio. `vessel_loss`, from 0 to 1, narrows vessels and removes branches.
    """
    if isinstance(camera, str):
        if camera not in CAMERAS:
            raise InputError(f"camera: '{camera}' is not known; {suggest(camera, CAMERAS)}")
        camera = CAMERAS[camera]
    if eye not in ("right", "left"):
        raise InputError(f"eye: '{eye}' is not known; use 'right' or 'left'")
    anatomy, shot = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, visit])
    middle = size / 2 * (1 + 1j)
    scale = FIELD * size * camera.zoom * np.exp(1j * shot.normal(0, 0.04))
    origin = middle + scale * complex(shot.normal(-0.33, 0.025), shot.normal(0, 0.025))
    radius = anatomy.uniform(0.17, 0.2)
    cover, darkness = render(grow(anatomy), vessel_loss, origin, scale, size)

    axis = np.arange(size, dtype=np.float32) + 0.5
    pixels = axis + 1j * axis[:, None]
    place = ((pixels - origin) / scale).astype(np.complex64)
    from_middle = np.abs(pixels - middle) / (FIELD * size)
    from_disc = np.hypot(place.real * 1.06, place.imag) / radius

    pigment = anatomy.uniform(0.92, 1.08, 3) * camera.retina
    macula = 1 - 0.3 * np.exp(-(np.abs(place - 0.85) ** 2) / 0.05)
    mottle = 1 + 0.025 * _clouds(anatomy, 7, size) + 0.018 * _clouds(anatomy, 48, size)
    colour = pigment * (macula * mottle)[..., None]
    for edge, softness, paint in (1.0, 0.16, (244, 164, 98)), (cup, 0.1, (255, 234, 184)):
        inside = np.clip((edge - from_disc) / softness + 0.5, 0, 1)[..., None]
        colour += inside * (np.array(paint) - colour)
    colour *= 1 - camera.contrast * darkness[..., None] * np.array([0.3, 0.58, 0.5])
    colour *= (shot.uniform(0.86, 1.05) * (1 - camera.vignette * from_middle**2))[..., None]
    colour += camera.noise * shot.uniform(0.6, 1.4) * shot.standard_normal(colour.shape, np.float32)
    colour *= np.clip((1 - from_middle) * FIELD * size + 0.5, 0, 1)[..., None]

    photo, vessels = colour.clip(0, 255).astype(np.uint8), (cover > COVERED) & (from_middle < 1)
    disc_radius = float(radius * abs(scale))
    if eye == "left":
        return Drawing(photo, vessels, (origin.real, origin.imag, disc_radius))
    return Drawing(photo[:, ::-1].copy(), vessels[:, ::-1].copy(), (size - origin.real, origin.imag, disc_radius))


def draw_angiogram(seed: int = 0, *, vessel_loss: float = 0.3, size: int = 192, visit: int = 0) -> Drawing:
    """An en face OCTA image of the macula: bright vessels on capillary speckle. The mask holds the larger vessels."""
    anatomy, shot = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 2, visit])
    scale = 0.75 * size * np.exp(1j * shot.normal(0, 0.04))
    cover, _ = render(grow(anatomy), vessel_loss, size / 2 * (1 + 1j) - 0.75 * scale, scale, size)
    axis = np.linspace(-1, 1, size)
    perfused = np.clip((np.hypot(axis, axis[:, None]) - 0.1) / 0.06, 0.1, 1)
    capillaries = np.exp(-3 * _clouds(anatomy, size // 3, size) ** 2) * perfused * (95 - 35 * vessel_loss)
    grey = (20 + capillaries) * (1 - cover) + 220 * cover
    grey *= shot.uniform(0.85, 1.05) * (1 + 0.12 * shot.standard_normal(grey.shape))
    return Drawing(grey.clip(0, 255).astype(np.uint8), cover > COVERED)


def _clouds(rng: np.random.Generator, cells: int, size: int) -> Array:
    """Smooth noise (size, size) of about unit spread, with `cells` blobs across."""
    coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))
