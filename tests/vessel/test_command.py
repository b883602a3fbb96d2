import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data

from glaucofed.synthetic import CAMERAS, draw_angiogram, draw_fundus
from glaucofed.vessels import segment_files
from glaucofed_clients.nodes.vessel.scores import overlap
from glaucofed_clients.nodes.vessel.view import look, read_image, recognise
from glaucofed_common.errors import InputError
from tests.guides import Terminal


def saved(path, image):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(image).save(path)
    return path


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
    with pytest.raises(InputError, match="not a model folder"):
        segment_files([tmp_path / "text.png"], tmp_path / "out", tmp_path)


@pytest.mark.parametrize("size", [128, 500])
def test_the_kind_is_recognised_without_colour(size):
    for camera in CAMERAS:
        photo = draw_fundus(camera=camera, size=size).image
        assert recognise(photo) == recognise(photo[..., [1, 1, 1]]) == "photo"
    scan = draw_angiogram(size=size).image
    assert look(scan, 128).kind == recognise(np.dstack([scan, scan // 2, scan // 8])) == "angiogram"


def test_real_images_are_recognised(real_data):
    for pattern, kind in (
        ("chase/images/*", "photo"),
        ("acrima/Images/*", "photo"),
        ("rossa/train/image/*", "angiogram"),
    ):
        assert {recognise(read_image(path)) for path in sorted(real_data.glob(pattern))[:20]} == {kind}


def test_of_a_stereo_pair_the_right_image_is_seen():
    photo = draw_fundus(size=200).image
    view = look(np.hstack([photo, photo]), 128)
    assert view.box[1].start >= 200
    assert max(view.working) == 128


@pytest.mark.system
def test_the_guide_runs_as_written(tmp_path):
    with Terminal(tmp_path) as terminal:
        assert "scan.png,angiogram,ridge filter" in terminal.follow("docs/vessels.md")
