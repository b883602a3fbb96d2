import sqlite3

import pytest

from glaucofed_clients.edge.contract import MAX_PAYLOAD
from glaucofed_clients.edge.device import make_reading
from glaucofed_clients.edge.outbox import Outbox
from glaucofed_clients.edge.window import PATIENCE, READINGS_UNDER_WAY, Window
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.proto.device_pb2 import Reading, Receipt, Span
from tests.edge.rig import device, pressures


def sequences(payloads):
    return [Reading.FromString(payload).sequence for payload in payloads]


def test_readings_last_until_settled_and_numbers_are_never_used_again(tmp_path):
    path = tmp_path / "outbox"
    outbox = Outbox(path)
    outbox.add(pressures(3, first=7770), "T1")
    outbox.settle(2)
    outbox.close()
    assert b"P7770" not in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0
    again = Outbox(path)
    again.add(pressures(1), "T1")
    assert (again.stream, sequences(Window(again).fresh(0))) == (outbox.stream, [3, 4])


def test_an_oversized_reading_is_refused_and_leaves_no_gap(tmp_path):
    outbox = Outbox(tmp_path / "outbox")
    with pytest.raises(InputError, match="32 MiB"):
        outbox.add([*pressures(1), make_reading("P", eye="left", photo=bytes(MAX_PAYLOAD))], "T1")
    outbox.add(pressures(1), "T1")
    assert sequences(Window(outbox).fresh(0)) == [1]


def test_the_usual_mistakes_with_the_library_are_named(site):
    with pytest.raises(InputError, match="iop must be a number with its unit"):
        make_reading("P1", {"iop": 24.5})
    tono = device(site)
    tono.record(*pressures(1))
    with pytest.raises(InputError, match="not switched on"):
        tono.flush()


def test_an_outbox_in_use_or_of_a_later_format_is_refused(tmp_path):
    outbox = Outbox(tmp_path / "outbox")
    with pytest.raises(Failure, match="in use"):
        Outbox(tmp_path / "outbox")
    outbox.close()
    db = sqlite3.connect(tmp_path / "outbox")
    db.execute("PRAGMA user_version = 2")
    db.close()
    with pytest.raises(InputError, match="upgrade"):
        Outbox(tmp_path / "outbox")


def test_the_window_is_bounded_and_repeats_only_what_is_overdue(tmp_path):
    outbox = Outbox(tmp_path / "outbox")
    outbox.add(pressures(READINGS_UNDER_WAY + 10), "T1")
    window = Window(outbox)
    assert len(list(window.fresh(0))) == READINGS_UNDER_WAY
    receipt = Receipt(settled_through=2, missing=[Span(first=3, last=4), Span(first=READINGS_UNDER_WAY, last=2**53)])
    assert window.settle(receipt, PATIENCE / 2) == []
    assert sequences(window.settle(receipt, PATIENCE)) == [3, 4, READINGS_UNDER_WAY]
    assert window.settle(receipt, 2 * PATIENCE) == []
    assert len(window.settle(receipt, 3 * PATIENCE)) == 3
    assert len(list(window.fresh(PATIENCE))) == 2
