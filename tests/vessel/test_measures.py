"""Each measure on drawn shapes whose geometry is known. Shapes are given in widths of the field."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw
from pytest import approx

from glaucofed.synthetic import draw_fundus
from glaucofed_clients.nodes.vessel.measures import MEASURES, measure
from glaucofed_clients.photos.disc import Disc
from glaucofed_common.catalogue import CATALOGUE

MIDDLE = 0.5 + 0.5j


def draw(*lines, width=0.012, size=640):
    canvas = Image.new("L", (size * 3, size * 3))
    for line in lines:
        points = [(z.real, z.imag) for z in np.asarray(line) * size * 3]
        ImageDraw.Draw(canvas).line(points, 255, round(width * size * 3), "curve")
    return np.asarray(canvas.reduce(3)) > 127


@pytest.mark.parametrize("degrees", [0, 10, 22.5, 45, 70, 90])
def test_a_straight_vessel_measures_the_same_at_any_angle(degrees):
    half = 0.4 * np.exp(1j * np.radians(degrees))
    found = measure(draw([MIDDLE - half, MIDDLE + half], width=0.0125))
    assert found["length"] == approx(0.8, rel=0.02)
    assert found["calibre"] == approx(1.25, rel=0.05)
    assert found["density"] == approx(0.8 * 1.25, rel=0.05)
    assert found["tortuosity"] == approx(1, abs=0.01)
    assert found["fractal_dimension"] == approx(1, abs=0.1)
    assert (found["branch_points"], found["endings"]) == (0, 2)


def test_tortuosity_is_arc_over_chord():
    half_circle = MIDDLE + 0.3 * np.exp(1j * np.linspace(0, np.pi, 60))
    assert measure(draw(half_circle))["tortuosity"] == approx(np.pi / 2, rel=0.02)
    x = np.linspace(0.1, 0.9, 200)
    wave = x + 1j * (0.5 + 0.03 * np.sin(10 * np.pi * (x - 0.1)))
    assert measure(draw(wave))["tortuosity"] == approx(np.abs(np.diff(wave)).sum() / 0.8, rel=0.02)


def test_a_ring_has_length_and_no_ending():
    found = measure(draw(MIDDLE + 0.3 * np.exp(1j * np.linspace(0, 2.02 * np.pi, 120))))
    assert found["length"] == approx(0.6 * np.pi, rel=0.02)
    assert (found["branch_points"], found["endings"]) == (0, 0)


@pytest.mark.parametrize(
    ("lines", "branch_points", "endings"),
    [
        ([[0.5 + 0.1j, MIDDLE], [MIDDLE, 0.2 + 0.8j], [MIDDLE, 0.8 + 0.8j]], 1, 3),
        ([[0.1 + 0.2j, 0.9 + 0.8j], [0.1 + 0.8j, 0.9 + 0.2j]], 1, 4),
        ([[0.1 + 0.5j, 0.9 + 0.5j], *([x + 0.5j, x + 0.2j] for x in (0.2, 0.35, 0.5, 0.65, 0.8))], 5, 7),
        ([[0.5j, MIDDLE]], 0, 1),
    ],
    ids=["fork", "crossing", "comb", "leaves the field"],
)
def test_branch_points_and_endings(lines, branch_points, endings):
    found = measure(draw(*lines))
    assert (found["branch_points"], found["endings"]) == (branch_points, endings)


def test_a_rough_edge_specks_and_pinholes_add_nothing():
    mask = draw([0.1 + 0.5j, 0.9 + 0.5j], width=0.02)
    mask[310:315, 100:560:37] = mask[40:600:50, 30] = True
    mask[320, 90:560:31] = False
    found = measure(mask)
    assert (found["branch_points"], found["endings"]) == (0, 2)
    assert found["length"] == approx(0.8, rel=0.03)


def test_fractal_dimension_of_a_net_and_of_sierpinskis_triangle():
    rows, columns = np.indices((640, 640))
    assert measure((rows % 10 == 5) | (columns % 10 == 5))["fractal_dimension"] == approx(2, abs=0.02)
    cells = (rows // 10 & columns // 10) == 0
    crosses = cells & ((rows % 10 == 5) | (columns % 10 == 5))
    assert measure(crosses)["fractal_dimension"] == approx(np.log2(3), abs=0.05)


def test_densities_count_only_their_own_region_of_the_field():
    rows, columns = np.indices((400, 400)) + 0.5
    field, disc = np.hypot(rows - 200, columns - 200) < 200, Disc(150, 200, 30)
    upper = measure(rows < 200, field, disc)
    assert [upper[name] for name in MEASURES[:4]] == approx([50, 50, 100, 0])
    around_disc = measure(np.hypot(rows - 200, columns - 150) < 45, field, disc)
    assert around_disc["density_peripapillary"] == approx(100 * (1.5**2 - 1) / 3, abs=0.5)
    assert np.isnan(measure(rows < 200, field)["density_peripapillary"])


def test_measures_agree_across_resolutions():
    coarse, fine = (measure(draw_fundus(3, size=size).vessels) for size in (512, 1536))
    for name in "density", "length", "calibre", "tortuosity", "fractal_dimension":
        assert coarse[name] == approx(fine[name], rel=0.05), name
    for name in "branch_points", "endings":
        assert coarse[name] == approx(fine[name], rel=0.12), name


@given(arrays(bool, st.tuples(st.integers(1, 24), st.integers(1, 24))))
def test_any_mask_gives_possible_values(mask):
    for name, value in measure(mask, size=96).items():
        entry = CATALOGUE[f"photo_vessel_{name}"]
        assert np.isnan(value) or entry.low <= value <= entry.high, name
