"""What `predict` and `site fhir` write, and what they leave alone."""

import csv
import os

import pytest
from PIL import Image

import glaucofed
from glaucofed_common.errors import InputError
from glaucofed_common.modelfolder import save_model
from tests.pages.test_interfaces import command
from tests.tabular.builders import small_mlp


@pytest.fixture
def predict(tmp_path):
    save_model(small_mlp(), tmp_path / "model")

    def run(table, columns="", out=tmp_path / "risks.csv"):
        (tmp_path / "eyes.csv").write_text(table)
        (tmp_path / "eyes.toml").write_text(f'table = "eyes.csv"\n[columns]\n{columns}')
        said = command("predict", tmp_path / "model", tmp_path / "eyes.toml", "--out", out)
        return said, list(csv.DictReader(out.read_text().splitlines()))

    return run


def test_predict_says_which_biomarkers_it_used(predict):
    said, _ = predict("iop,field_md,nerve\n30,,60\n15,,100\n")
    assert "Biomarkers used: iop\nColumns not read: nerve\n" in said


def test_a_row_of_empty_cells_keeps_its_line_where_there_are_no_ids(predict):
    _, lines = predict("iop,field_md\n30,-9\n,\n15,0\n")
    assert [(line["row"], bool(line["risk"])) for line in lines] == [("1", True), ("2", False), ("3", True)]
    assert lines[1]["note"] == "the row holds no value"


def test_the_lines_of_a_folder_name_their_files(predict, tmp_path):
    (tmp_path / "photos").mkdir()
    for name, colour in ("b.png", "red"), ("a.png", "blue"):
        Image.new("RGB", (64, 64), colour).save(tmp_path / "photos" / name)
    notes = glaucofed.predict(tmp_path / "model", tmp_path / "photos")["note"]
    assert [note.split(";")[0] for note in notes] == ["file photos/a.png", "file photos/b.png"]


def test_a_row_with_both_eyes_gives_a_line_for_each(predict):
    said, lines = predict("id,r,l\nA,30,12\nB,,14\n", 'patient = "id"\niop = { right = "r", left = "l" }')
    assert [(line["row"], line["eye"]) for line in lines] == [("1", "right"), ("1", "left"), ("2", "left")]
    assert "3 of 3 eyes" in said


def test_predict_replaces_only_its_own_output(predict, tmp_path):
    table, out = "iop,age\n30,60\n", tmp_path / "risks.csv"
    assert predict(table) == predict(table)
    annotated = out.read_bytes().replace(b"note", b"note,checked by")
    out.write_bytes(annotated)
    os.mkfifo(tmp_path / "pipe")
    for wrong in out, tmp_path, tmp_path / "pipe", out / "below.csv":
        with pytest.raises(InputError, match="--out"):
            predict(table, out=wrong)
    assert out.read_bytes() == annotated


def test_the_export_replaces_only_an_earlier_export(site, tmp_path):
    out = tmp_path / "bundle.json"
    for _ in range(2):
        command("site", "fhir", site.folder, "--patient", "fast", "--out", out)
    theirs = '{"resourceType": "Bundle", "type": "collection", "entry": []}'
    out.write_text(theirs)
    for wrong in out, tmp_path:
        with pytest.raises(InputError, match="--out"):
            command("site", "fhir", site.folder, "--out", wrong)
    assert out.read_text() == theirs
