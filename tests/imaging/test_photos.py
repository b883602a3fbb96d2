import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from skimage import data

from glaucofed.synthetic import draw_fundus
from glaucofed_clients.photos.field import field_of_view, retina
from glaucofed_clients.photos.prepare import prepare, read_photo
from glaucofed_clients.photos.quality import Unusable
from glaucofed_clients.photos.signs import signs

DRAWN = draw_fundus(1, size=384)


def around(photo, x, y, half):
    return np.asarray(Image.fromarray(photo).crop((x - half, y - half, x + half, y + half)))


def miss(disc, x, y, radius):
    return np.hypot(disc.x - x, disc.y - y) / radius


@pytest.mark.parametrize("level", [0, 9, 255])
def test_the_border_goes_and_the_retina_stays(level):
    field = DRAWN.image.any(axis=2)
    framed = np.pad(
        np.where(field[..., None], DRAWN.image, np.uint8(level)), ((40, 90), (200, 10), (0, 0)), constant_values=level
    )
    _, found = retina(framed)
    assert np.abs(np.array(found.shape) - 0.96 * 384).max() < 10
    assert found.sum() == pytest.approx(np.pi * (0.48 * 384) ** 2, rel=0.06)


def test_a_black_shadow_on_the_retina_is_not_border():
    shadowed = Image.fromarray(DRAWN.image)
    ImageDraw.Draw(shadowed).ellipse((20, 130, 190, 260), fill="black")
    assert retina(np.asarray(shadowed))[1].sum() > 0.98 * retina(DRAWN.image)[1].sum()


@pytest.mark.parametrize("framing", ["round", "edge to edge"])
def test_of_a_stereo_pair_the_right_image_is_kept(framing):
    right = DRAWN.image if framing == "round" else around(DRAWN.image, *DRAWN.disc[:2], 60)
    left = np.roll(right, 3, axis=1) // 2
    kept, field = retina(np.hstack([left, right]))
    assert kept.shape[1] == pytest.approx(kept.shape[0], rel=0.05)
    assert kept[field].mean() > 0.95 * right[field_of_view(right)].mean()


def test_a_wide_photo_is_no_stereo_pair():
    assert retina(DRAWN.image[80:-80])[0].shape[1] > 350


@pytest.mark.parametrize("camera", ["warm", "pale", "dark", "wide"])
def test_the_disc_is_found_beside_brighter_glare(camera):
    drawing = draw_fundus(3, camera=camera, size=384)
    y, x = np.mgrid[:384, :384]
    glare = 200 * np.exp(-(np.hypot(x - 90, y - 250) ** 2) / 900)[..., None] * drawing.image.any(axis=2, keepdims=True)
    prepared = prepare((drawing.image + glare).clip(0, 255).astype(np.uint8))
    x, y, radius = drawing.disc
    border = (384 - prepared.photo.shape[1]) / 2
    assert miss(prepared.disc, x - border, y - border, radius) < 0.3
    assert prepared.disc.radius == pytest.approx(radius, rel=0.25)
    assert prepared.shows_retina


def test_a_disc_crop_is_left_alone_and_a_wide_crop_is_cut_to_the_same_scale():
    photo = data.retina()
    disc = prepare(photo).disc
    x, y = disc.x + 6, disc.y + 6  # the border that `prepare` cut
    close = prepare(around(photo, x, y, 1.7 * disc.radius))
    assert close.disc.fills_photo and not close.shows_retina
    assert close.side == pytest.approx(len(close.photo))
    x, y, radius = draw_fundus(2, size=512).disc
    wide = prepare(around(draw_fundus(2, size=512).image, x - 30, y, 3.2 * radius))
    assert wide.disc.radius == pytest.approx(radius, rel=0.25)


def test_the_black_outside_the_field_is_painted_over():
    assert prepare(DRAWN.image).whole().square(128)[..., 0].min() > 40


def test_the_signs_follow_the_eye_and_hardly_the_exposure_or_colour_balance():
    def measured(gains=1.0, **eye):
        return signs(prepare((draw_fundus(1, size=384, **eye).image * np.array(gains)).astype(np.uint8)))

    healthy = measured(cup=0.3, vessel_loss=0)
    pallor, faintness = measured(cup=0.85, vessel_loss=1) - healthy
    assert pallor > 0.05 and faintness > 0.2
    assert (np.abs(measured((0.8, 0.95, 0.7), cup=0.3, vessel_loss=0) - healthy) < [pallor / 3, faintness / 3]).all()


def blurred(photo, share):
    return np.asarray(Image.fromarray(photo).filter(ImageFilter.GaussianBlur(share * len(photo))))


NOISE = np.random.default_rng(0).normal(0, 1, (256, 256, 3))
UNUSABLE = {
    "black": (np.zeros((256, 256, 3)), "blank"),
    "white": (np.full((256, 256, 3), 255), "blank"),
    "orange": (np.full((256, 256, 3), (200, 90, 40)), "blank"),
    "tiny": (DRAWN.image[::12, ::12], "pixels"),
    "one row": (DRAWN.image[190:191], "pixels"),
    "noise": (128 + 60 * NOISE, "not a colour fundus"),
    "orange noise": ((200, 90, 40) + 12 * NOISE, "not a colour fundus"),
    "grey": (np.dstack([DRAWN.image[..., 1]] * 3), "not a colour fundus"),
    "cat": (data.chelsea(), "not a colour fundus"),
    "coffee": (data.coffee(), "not a colour fundus"),
    "portrait": (data.astronaut(), "not a colour fundus"),
    "blurred photo": (blurred(DRAWN.image, 0.015), "blurred"),
    "blurred crop": (blurred(around(DRAWN.image, *DRAWN.disc[:2], 60), 0.04), "blurred"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_image_is_refused_with_its_reason(name):
    image, reason = UNUSABLE[name]
    with pytest.raises(Unusable, match=reason):
        prepare(image.clip(0, 255).astype(np.uint8))


def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"\xff\xd8 not a picture")
    with pytest.raises(Unusable, match="cannot be read"):
        read_photo(tmp_path / "a.jpg")


@pytest.mark.parametrize("pattern", ["hygd/Images/*", "acrima/Images/*", "grape/ROI/*", "chase/images/*"])
def test_real_photos_pass_and_their_blurred_copies_do_not(real_data, pattern):
    paths = sorted(real_data.glob(pattern))
    for path in paths[:: len(paths) // 5]:
        prepared = prepare(photo := read_photo(path))
        assert prepared.shows_retina == pattern.startswith(("hygd", "chase"))
        with pytest.raises(Unusable):
            prepare(blurred(photo, prepared.disc.radius / 5 / len(photo)))
