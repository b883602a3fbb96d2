import json

import numpy as np
import pytest

from glaucofed_clients.shelf import Shelf
from glaucofed_common.errors import InputError
from glaucofed_common.files import csv_text, write_file
from glaucofed_common.modelfolder import Card, Model, Scale, load_model, save_model
from tests.engine.toy import TASK


def model(weight=1.0):
    return Model(Card(task=TASK, scaling={"iop": Scale(mean=17, sd=4)}), {"w": np.array([weight])})


@pytest.mark.parametrize(
    ("change", "message"), [({"scaling": {}}, "was changed"), ({"format": 2}, "upgrade"), ({"hash": "0"}, "not match")]
)
def test_a_card_that_no_longer_fits_is_refused_but_its_threshold_may_change(tmp_path, change, message):
    save_model(model(), tmp_path)
    card = json.loads((tmp_path / "card.json").read_text())
    (tmp_path / "card.json").write_text(json.dumps(card | {"threshold": 0.2}))
    assert load_model(tmp_path).card.threshold == 0.2
    (tmp_path / "card.json").write_text(json.dumps(card | change))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_a_shelf_keeps_a_copied_model_and_adds_no_version_for_a_repeat(tmp_path):
    save_model(model(1), tmp_path / "toy")
    shelf = Shelf(tmp_path)
    assert [shelf.publish(model(2)), shelf.publish(model(2))] == [2, 2]
    shelf.use("toy", 1)
    assert shelf.load("toy").weights["w"] == 1


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError):
        write_file(tmp_path / "taken", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_text_stays_text_in_a_spreadsheet():
    assert csv_text(["a", "b", "c"], [["=1+1", -1.5, float("nan")]]).split()[1] == "'=1+1,-1.5,"
