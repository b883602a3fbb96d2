"""A random tree of retinal vessels, in units of the field's radius, with the disc's centre at 0."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from glaucofed_common.messages import Array

# Per trunk of the upper half: heading and bend in radians, length and width. The macula lies along heading 0.
TRUNKS = ((1.45, -1.75, 1.55, 0.036), (2.25, 0.35, 0.85, 0.027))
POINTS = 18


@dataclass(frozen=True)
class Vessel:
    path: Array  # (POINTS,) complex
    width: float  # at its start
    vein: bool
    endurance: float  # it is gone once the eye's vessel loss is above this


def grow(rng: np.random.Generator) -> list[Vessel]:
    """An artery and a vein for each quadrant, with two orders of branches."""
    vessels = []
    for heading, bend, length, width in TRUNKS:
        for half in 1, -1:
            for vein in True, False:
                turn = heading + (0.2 if vein else -0.2) + rng.normal(0, 0.08)
                path = _path(rng, 0.03 * rng.normal() + 0.02j * half, half * turn, half * bend, length)
                vessels += _branch(rng, Vessel(path, width * (1 if vein else 0.78), vein, np.inf), length, depth=2)
    return vessels


def _path(rng: np.random.Generator, start: complex, heading: float, bend: float, length: float) -> Array:
    along = np.linspace(0, 1, POINTS)
    wiggle = 0.22 * np.sin(along * rng.uniform(9, 18) + rng.uniform(0, 2 * np.pi))
    steps = np.exp(1j * (heading + bend * rng.uniform(0.85, 1.15) * along**0.6 + wiggle)) * length / POINTS
    return np.asarray(start + steps.cumsum() - steps[0])


def _branch(rng: np.random.Generator, parent: Vessel, length: float, depth: int) -> list[Vessel]:
    vessels = [parent]
    side = 1 if rng.random() < 0.5 else -1
    for place in ((), (9,), (5, 9, 13))[depth]:
        side = -side
        at = place + int(rng.integers(-1, 2))
        heading = float(np.angle(parent.path[at + 1] - parent.path[at])) + side * rng.uniform(0.6, 1.1)
        reach = length * rng.uniform(0.28, 0.45)
        path = _path(rng, parent.path[at], heading, -side * 0.4, reach)
        endurance = min(parent.endurance, rng.uniform(0.15, 1.3))
        vessels += _branch(rng, Vessel(path, parent.width * 0.6, parent.vein, endurance), 1.5 * reach, depth - 1)
    return vessels


def render(vessels: list[Vessel], loss: float, origin: complex, scale: complex, size: int) -> tuple[Array, Array]:
    """How much of each pixel the vessels cover, and their darkness, each (size, size) from 0 to 1.

    A point p is drawn at `origin + scale * p`, in pixels. `loss`, from 0 to 1, narrows vessels and removes branches.
    """
    fine = max(2, 768 // size)
    canvas = Image.new("LA", (size * fine, size * fine))
    pen = ImageDraw.Draw(canvas)
    for vessel in vessels:
        if vessel.endurance < loss:
            continue
        points = [(z.real, z.imag) for z in ((origin + scale * vessel.path) * fine).tolist()]
        width = vessel.width * abs(scale) * fine * (1.2 - 0.5 * loss)
        for first, taper in (0, 1.0), (6, 0.85), (12, 0.68):
            pen.line(
                points[first : first + 7], (255 if vessel.vein else 185, 255), max(1, round(width * taper)), "curve"
            )
    darkness, cover = (np.asarray(band.reduce(fine), np.float32) / 255 for band in canvas.split())
    return cover, darkness
