"""What becomes of each payload, without a broker."""

import base64
import io
import itertools
import json
import sqlite3

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from glaucofed_clients.edge import overview, setup
from glaucofed_clients.edge.contract import READINGS, decode, encode
from glaucofed_clients.edge.ledger import Arrival
from glaucofed_clients.ingest import import_file
from glaucofed_clients.store import Store
from glaucofed_common.proto.device_pb2 import Reading
from tests.edge.rig import enrol, json_reading, report, send, values


def binary(payload):
    reading = Reading()
    decode(payload, reading)
    return encode(reading)


def test_both_forms_are_one_reading_and_a_copy_has_no_effect(site, intake):
    assert send(intake, json_reading(), json_reading()).settled_through == 1
    revision = site.store.revision()
    receipt = send(intake, binary(json_reading()), json_reading(stream="after a reset"))
    assert not receipt.refused
    assert site.store.revision() == revision
    assert site.store.exams()[["eye", "iop", "device"]].values.tolist() == [["right", 18, "Acme T1"]]
    assert overview.devices(site)[0].stored == 1


def test_a_receipt_takes_the_form_of_the_reading(intake):
    def receipt(payload):
        return intake.take([Arrival("tono", READINGS, payload)])["tono"]

    assert json.loads(receipt(json_reading()))["settled_through"] == "1"
    assert receipt(binary(json_reading())) == b"\x08\x01"
    assert "nor a JSON object" in json.loads(receipt(b"iop=24\n"))["refused"][0]["reason"]


@pytest.mark.parametrize(
    "payload",
    [
        b"\xef\xbb\xbf" + json_reading(),
        b"\r\n\t " + json.dumps(json.loads(json_reading()), indent=2).encode() + b"\r\n",
        json_reading("1", id="r1", eye="right", patient=" mrn-4711 "),
        json_reading(taken_at=None, takenAt="2025-03-14", device_model=None, deviceModel="Acme T1"),
        json_reading(values=values(iop=("18.0", "mm[Hg]"))),
    ],
)
def test_other_spellings_of_json_mean_the_same(site, intake, payload):
    assert not send(intake, payload).refused
    exam = site.store.exams(site.store.pseudonym("MRN-4711")).iloc[0]
    assert (exam["eye"], exam["iop"], str(exam["date"])[:10]) == ("right", 18, "2025-03-14")


def test_units_are_converted(site, intake):
    send(intake, json_reading(values=values(iop=(2.4, "kPa"), corneal_thickness=(0.55, "mm"))))
    assert site.store.exams()[["iop", "corneal_thickness"]].iloc[0].tolist() == pytest.approx([18.0015, 550], rel=1e-4)


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (json_reading(values=values(ipo=(18, "mmHg"))), "did you mean 'iop'"),
        (json_reading(values=values(iop=(18, "um"))), "send it in 'mmHg'"),
        (json_reading(values=values(iop=(18, ""))), "send it in 'mmHg'"),
        (json_reading(values=values(iop=(None, "mmHg"))), "iop has no value"),
        (json_reading(values=values(iop=(True, "mmHg"))), "true or false"),
        (json_reading(values=values(iop=("18,5", "mmHg"))), "18,5"),
        (json_reading(values=values(iop=("NaN", "mmHg"))), "not a number"),
        (json_reading(values=values(iop=(300, "mmHg"))), "possible range"),
        (json_reading(values=2 * values(iop=(18, "mmHg"))), "given twice"),
        (json_reading(values={"iop": 18}), "list of objects"),
        (json_reading(values=None, iop=18), 'iop: put it in "values"'),
        (json_reading(values=None), "neither a value nor an image"),
        (json_reading(values=None, photo="bm8gaW1hZ2U="), "photo"),
        (json_reading(eye=None), "say RIGHT, LEFT or UNKNOWN"),
        (json_reading(eye=1), "not one of"),
        (json_reading(patient=None), "patient: required"),
        (json_reading(patient=4711), "in quotes"),
        (json_reading(patient=None, pateint="MRN-4711"), "did you mean 'patient'"),
        (json_reading(id=None), "id: required"),
        (json_reading(device_model="x" * 300), "device_model"),
        (json_reading(taken_at="14/03/2025"), "ISO 8601"),
        (json_reading(taken_at="1970-01-01T00:00:07Z"), "clock"),
        (json_reading(taken_at="2999-01-01"), "clock"),
    ],
)
def test_a_bad_reading_is_quarantined_with_its_reason_and_settled(site, intake, payload, reason):
    receipt = send(intake, payload, json_reading(2, patient="other"))
    [entry] = overview.quarantine(site)
    assert reason in entry.reason
    assert (receipt.settled_through, [refusal.reason for refusal in receipt.refused]) == (2, [entry.reason])
    assert overview.payload(site, entry.id) == payload
    assert len(site.store.exams()) == 1


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(place=st.integers(0, 200), junk=st.binary(max_size=6), form=st.sampled_from([bytes, binary]))
def test_no_payload_stops_the_intake_or_goes_unanswered(intake, place, junk, form):
    payload = form(json_reading())
    assert intake.take([Arrival("tono", READINGS, payload[:place] + junk + payload[place + 3 :])])["tono"]


@pytest.mark.parametrize(
    "payload", [b"", b"[]", b'{"a":' * 100_000, b'{"id":"a","id":"b"}', json_reading(2**64 - 1)], ids=len
)
def test_what_cannot_be_read_is_quarantined_once(site, intake, payload):
    assert send(intake, payload, payload).settled_through == 0
    assert len(overview.quarantine(site)) == 1


def test_an_id_used_twice_does_not_hide_the_second_reading(site, intake):
    receipt = send(intake, json_reading(), json_reading(2, id="r1", patient="other"))
    assert "another reading has this id" in receipt.refused[0].reason


def test_values_get_the_checks_of_an_import(site, intake, tmp_path):
    found = {"iop": (300, "mmHg"), "rnfl_average": (80, "um"), "field_md": (-3, "dB"), "fixation_losses": (40, "%")}
    send(intake, json_reading(values=values(**found)))
    table = tmp_path / "table.csv"
    table.write_text(f"patient,eye,{','.join(found)}\nother,R,300,80,-3,40\n")
    import_file(site, table)
    exams = site.store.exams().reindex(columns=list(found))
    assert exams.fillna(-1).values.tolist() == 2 * [[-1, 80, -1, 40]]
    assert "unreliable" in overview.quarantine(site)[0].reason


def test_readings_land_in_their_visit_in_any_order(site, intake):
    story = [
        {"taken_at": "2025-03-14T09:00:00", "values": values(iop=(30, "mmHg"))},
        {"taken_at": "2025-03-13T23:10:00Z", "values": values(iop=(22, "mmHg"))},  # 10:10 on the 14th at the site
        {"taken_at": "2025-03-14T11:00:00", "values": values(corneal_thickness=(540, "um"))},
        {"taken_at": "2025-03-14T08:00:00", "values": values(heart_rate=(61, "/min")), "eye": None},
        {"taken_at": "2024-09-01T09:00:00", "values": values(iop=(15, "mmHg"))},
    ]
    sequence = itertools.count(1)
    for patient, order in enumerate(list(itertools.permutations(story))[::7]):
        for changes in order:
            send(intake, json_reading(next(sequence), patient=f"P{patient}", **changes))
        visits = site.store.exams(site.store.pseudonym(f"P{patient}"))
        assert visits[["iop", "corneal_thickness", "heart_rate"]].fillna(0).values.tolist() == [
            [15, 0, 0],
            [22, 540, 61],
        ]


def test_gaps_are_reported_also_at_the_end_and_given_up_when_the_device_has_nothing(site, intake):
    send(intake, json_reading(1), json_reading(4))
    receipt = report(intake, online=True, last_sequence=6)
    assert (receipt.settled_through, [(span.first, span.last) for span in receipt.missing]) == (1, [(2, 3), (5, 6)])
    assert report(intake, online=True, last_sequence=6, settled_through=3).settled_through == 4
    [state] = overview.devices(site)
    assert (state.missing, state.lost) == (2, 2)


def test_a_reading_of_an_unknown_device_waits_until_the_device_is_added(site, intake):
    send(intake, json_reading(), json_reading(2, eye="BOTH"), device="new")
    assert site.store.exams().empty
    enrol(site, "new")
    assert overview.retry(site) == (2, 1)
    assert site.store.exams()["iop"].tolist() == [18]
    setup.revoke_device(site, "new")
    assert "revoked" in send(intake, json_reading(3), device="new").refused[0].reason


def test_an_unforeseen_error_quarantines_its_reading_alone(site, intake, monkeypatch):
    def fussy(store, batch, limits, put=Store.put_measurements):
        rejected = put(store, batch, limits)
        if any(measurement.patient == "P3" for measurement in batch):
            raise ZeroDivisionError
        return rejected

    monkeypatch.setattr(Store, "put_measurements", fussy)
    assert send(intake, *(json_reading(number, patient=f"P{number}") for number in range(1, 8))).settled_through == 7
    assert [(entry.sequence, "ZeroDivisionError" in entry.reason) for entry in overview.quarantine(site)] == [(3, True)]
    assert len(site.store.exams()) == 6


def test_no_id_or_image_metadata_rests_in_clear(site, intake):
    photo, exif = io.BytesIO(), Image.Exif()
    exif[0x010E] = "Ada Lovelace"
    Image.new("RGB", (64, 64), "red").save(photo, "JPEG", exif=exif)
    named = {"photo": base64.b64encode(photo.getvalue()).decode(), "stream": "MRN-4711"}
    bad = json_reading(2, eye="Ada Lovelace", **named), binary(json_reading(3, taken_at="MRN-4711", **named))
    send(intake, json_reading(1, id="MRN-4711/1", **named), *bad, b"MRN-4711 Ada Lovelace")
    assert (len(overview.quarantine(site)), site.store.exams()["photo"].count()) == (3, 1)
    stored = b"".join(path.read_bytes() for path in site.folder.rglob("*") if path.is_file())
    assert b"MRN-4711" not in stored and b"Lovelace" not in stored


def test_erasing_a_patient_covers_readings_and_the_quarantine(site, intake):
    other = json_reading(4, patient="other", eye="BOTH")
    send(intake, json_reading(), json_reading(2, eye="BOTH"), json_reading(3)[:-20], other)
    site.store.erase("MRN-4711")
    assert [overview.payload(site, entry.id) for entry in overview.quarantine(site)] == [other]
    with sqlite3.connect(site.folder / "store.sqlite") as db:
        assert db.execute("SELECT count(*) FROM readings").fetchone() == (0,)
