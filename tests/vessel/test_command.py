import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data, filters

from glaucofed.synthetic import CAMERAS, draw_angiogram, draw_fundus
from glaucofed.vessels import segment_files
from glaucofed_clients.images import decode_image
from glaucofed_clients.nodes.vessel.scores import overlap
from glaucofed_clients.nodes.vessel.segment import ridges, segmenter_in
from glaucofed_clients.nodes.vessel.view import look
from glaucofed_common.errors import InputError
from tests.guides import Terminal


def saved(path, image):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(image).save(path)
    return path


def recognise(image):
    return look(Image.fromarray(image), 128).kind


def mask_in(path):
    return np.asarray(Image.open(path)) > 0


def test_the_command_writes_full_size_masks_and_their_measures(cli, tmp_path):
    drawings = {"eye": draw_fundus(size=400), "scan": draw_angiogram(size=300)}
    files = [saved(tmp_path / f"{name}.tif", drawing.image) for name, drawing in drawings.items()]
    cli("vessels", *files, "--out", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "measures.csv")
    assert table[["kind", "method"]].values.tolist() == [["photo", "ridge filter"], ["angiogram", "ridge filter"]]
    assert table.density_peripapillary.notna().tolist() == [True, False]
    for name, drawing in drawings.items():
        assert overlap(mask_in(tmp_path / "out" / f"{name}.png"), drawing.vessels) > 0.7


def test_a_model_holds_on_an_unseen_camera_at_another_resolution(trained, tmp_path):
    drawing, border = draw_fundus(9, camera="wide", size=420), ((10, 30), (150, 60))
    photo = saved(tmp_path / "wide.jpg", np.pad(drawing.image, (*border, (0, 0))))
    table = segment_files([photo], tmp_path / "out", trained[2])
    assert table.method[0] == "unet (trained on synthetic data)"
    assert overlap(mask_in(tmp_path / "out" / "wide.png"), np.pad(drawing.vessels, border)) > 0.75


def test_the_ridge_filter_is_satos():
    plane = look(Image.fromarray(draw_fundus(size=300).image), 300).contrast()
    difference = ridges(plane, [2.5, 4]) - filters.sato(plane, [2.5, 4], black_ridges=False)
    assert np.abs(difference[20:-20, 20:-20]).max() < 0.03


def test_a_large_photo_has_the_mask_and_measures_of_a_small_one(tmp_path):
    small = Image.fromarray(draw_fundus(size=700).image)
    small.save(tmp_path / "small.tif")
    small.resize((2100, 2100)).save(tmp_path / "large.tif")
    table = segment_files([tmp_path / "small.tif", tmp_path / "large.tif"], tmp_path / "out")
    masks = [mask_in(tmp_path / "out" / name) for name in table["mask"]]
    assert overlap(masks[0], masks[1][1::3, 1::3]) > 0.97
    first, second = table[["density", "density_peripapillary", "length", "calibre"]].to_numpy()
    assert first == pytest.approx(second, rel=0.05)


def test_a_lower_threshold_in_the_card_finds_more(trained, tmp_path):
    photo, model = saved(tmp_path / "eye.png", draw_fundus().image), shutil.copytree(trained[2], tmp_path / "model")
    card = json.loads((model / "card.json").read_text())

    def density(threshold):
        (model / "card.json").write_text(json.dumps(card | {"threshold": threshold}))
        return segment_files([photo], tmp_path / "out", model).density[0]

    assert density(0.2) > density(0.5) + 0.5
    with pytest.raises(InputError, match="threshold"):
        density(50)


def test_the_segmenter_is_found_among_other_folders(trained, tmp_path):
    shutil.copytree(trained[2], tmp_path / "vessels")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "card.json").write_text("[]")
    assert segmenter_in(tmp_path).card.task.name == "vessels"


def test_images_with_one_stem_keep_their_own_masks(trained, tmp_path):
    names = "a/eye.png", "b/EYE.jpg", "b/eye-2.png"
    drawings = [draw_fundus(seed, size=128) for seed in range(3)]
    files = [saved(tmp_path / name, drawing.image) for name, drawing in zip(names, drawings, strict=True)]
    for _ in range(2):
        table = segment_files(files, tmp_path / "out", trained[2])
    assert table["mask"].tolist() == ["eye.png", "EYE-3.png", "eye-2.png"]
    for name, drawing in zip(table["mask"], drawings, strict=True):
        assert overlap(mask_in(tmp_path / "out" / name), drawing.vessels) > 0.7


@pytest.mark.parametrize("name", ["eye.png", "eye.jpg"])
def test_no_file_but_an_earlier_mask_is_overwritten(tmp_path, name):
    precious = saved(tmp_path / "eye.png", draw_fundus().image)
    image, before = saved(tmp_path / name, draw_fundus().image), precious.read_bytes()
    with pytest.raises(InputError, match="would be overwritten"):
        segment_files([image], tmp_path)
    assert precious.read_bytes() == before


def test_what_cannot_be_assessed_gets_a_note_and_no_measures(tmp_path):
    (tmp_path / "text.png").write_text("not an image")
    images = {"black": np.zeros((200, 200), np.uint8), "dot": np.ones((1, 1), np.uint8), "portrait": data.astronaut()}
    images["blurred"] = ndimage.gaussian_filter(draw_fundus(size=300).image, (5, 5, 0))
    files = [tmp_path / "text.png", *(saved(tmp_path / f"{name}.png", image) for name, image in images.items())]
    table = segment_files(files, tmp_path / "out")
    assert table.density.isna().all()
    assert table.note.str.startswith("cannot assess").all()


def test_wrong_input_is_named(tmp_path):
    (tmp_path / "text.png").write_text("not an image")
    with pytest.raises(InputError, match="no such file"):
        segment_files([tmp_path / "absent.png"], tmp_path / "out")
    with pytest.raises(InputError, match="not a JPEG"):
        segment_files([tmp_path / "text.png"], tmp_path / "out")
    with pytest.raises(InputError, match="not UTF-8"):
        segment_files([saved(tmp_path / "caf\udce9.png", draw_fundus().image)], tmp_path / "out")
    with pytest.raises(InputError, match="did you mean 'photo'"):
        segment_files([tmp_path / "text.png"], tmp_path / "out", kind="foto")
    with pytest.raises(InputError, match="not a model folder"):
        segment_files([tmp_path / "text.png"], tmp_path / "out", tmp_path)


@pytest.mark.parametrize("size", [128, 500])
def test_the_kind_is_recognised_without_colour(size):
    for camera in CAMERAS:
        photo = draw_fundus(camera=camera, size=size).image
        assert recognise(photo) == recognise(photo[..., [1, 1, 1]]) == "photo"
    scan = draw_angiogram(size=size).image
    assert recognise(scan) == recognise(np.dstack([scan, scan // 2, scan // 8])) == "angiogram"


def test_real_images_are_recognised(real_data):
    for pattern, kind in (
        ("chase/images/*", "photo"),
        ("acrima/Images/*", "photo"),
        ("rossa/train/image/*", "angiogram"),
    ):
        assert {look(decode_image(path), 128).kind for path in sorted(real_data.glob(pattern))[:20]} == {kind}


def test_of_a_stereo_pair_the_right_image_is_seen():
    photo = draw_fundus(size=200).image
    view = look(Image.fromarray(np.hstack([photo, photo])), 128)
    assert view.box[1].start >= 200
    assert max(view.working) == 128


@pytest.mark.system
def test_the_guide_runs_as_written(tmp_path):
    with Terminal(tmp_path) as terminal:
        assert "scan.png,angiogram,ridge filter" in terminal.follow("docs/vessels.md")
