import itertools
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pandas as pd
import pytest

from glaucofed_clients.records import FIXED_COLUMNS, Measurement, histories
from glaucofed_clients.site import Site
from glaucofed_clients.store.patients import Page
from glaucofed_common.errors import Failure, InputError
from tests.ingest.files import encoded, load, noise, stored


@pytest.fixture
def site(tmp_path):
    return Site.create(tmp_path / "site", "clinic", salt="clinic")


def reading(patient="MRN-4711", eye="right", day=1, hour=9, photo=None, **values):
    images = {} if photo is None else {"photo": encoded(noise(photo))}
    return Measurement(patient, eye, datetime(2024, 5, day, hour), "probe", values, images)


def everything(site):
    return b"".join(path.read_bytes() for path in site.folder.rglob("*") if path.is_file())


def test_an_empty_store_has_the_fixed_columns(site):
    assert tuple(site.store.exams()) == FIXED_COLUMNS


def test_the_latest_value_of_each_field_holds_in_any_order_of_arrival(site):
    for number, order in enumerate(itertools.permutations(range(4))):
        who = str(number)
        readings = [reading(who, iop=11), reading(who, hour=10, iop=12), reading(who, hour=11, corneal_thickness=500)]
        readings.append(reading(who, eye=None, heart_rate=60))
        for place in order:
            site.store.put_measurements([readings[place]])
    assert [row[1:] for row in stored(site, "eye", "iop", "corneal_thickness", "heart_rate")] == [
        ("right", 12, 500, 60)
    ] * 24


def test_a_measure_of_the_person_holds_for_both_eyes_or_stands_alone(site):
    batch = [
        reading(iop=11),
        reading(eye="left", iop=12),
        *(reading(eye=None, day=d, heart_rate=60 + d) for d in (1, 2)),
    ]
    site.store.put_measurements(batch)
    assert [row[1:] for row in stored(site, "eye", "heart_rate")] == [("left", 61), ("right", 61), (None, 62)]
    assert [(one.eye, len(one.visits)) for one in histories(site.store.exams())] == [
        (None, 1),
        ("right", 1),
        ("left", 1),
    ]


def test_measurements_pass_the_checks_of_an_import(site):
    batch = [reading(iop=200, age=50), reading(day=2, field_md=-3, false_positives=25), reading(day=3, iopp=1)]
    rejected = site.store.put_measurements(batch)
    assert sorted((one.index, one.field) for one in rejected) == [(0, "iop"), (1, "false_positives"), (2, "iopp")]
    assert list(site.store.exams())[len(FIXED_COLUMNS) :] == ["age", "false_positives"]


def test_a_label_set_by_hand_outlasts_imports_until_it_is_taken_back(site):
    text = "patient,date,label,iop\n1,2020-01-01,0,11\n"
    load(site, text)
    site.store.set_label(site.store.exams()["exam"][0], 1)
    load(site, text)
    assert stored(site, "label") == [("1", 1)]
    site.store.set_label(site.store.exams()["exam"][0], None)
    assert stored(site, "label") == [("1", 0)]
    with pytest.raises(InputError, match="no longer stored"):
        site.store.set_label(999, 1)


def test_derived_values_go_when_their_photo_changes(site):
    site.store.put_measurements([reading(photo=0)])
    site.store.put_derived(pd.DataFrame({"cup_disc_vertical": 0.5}, index=site.store.exams()["exam"]))
    site.store.put_measurements([reading(photo=0, hour=10)])
    assert stored(site, "cup_disc_vertical") == [("MRN-4711", 0.5)]
    site.store.put_measurements([reading(photo=1, hour=11)])
    assert stored(site, "cup_disc_vertical") == [("MRN-4711", None)]


def test_a_failed_transaction_keeps_nothing(site):
    with pytest.raises(ZeroDivisionError), site.store.transaction():
        site.store.put_measurements([reading(iop=11)])
        site.store.set_note("seen", len(site.store.exams()))
        raise ZeroDivisionError
    assert (len(site.store.exams()), site.store.note("seen"), site.store.revision()) == (0, None, 0)


def test_threads_write_side_by_side_and_changes_are_logged(site):
    store = site.store
    store.put_measurements([reading("old", iop=9)])
    since, ids = store.revision(), [str(number) for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda who: store.put_measurements([reading(who, iop=11)]), ids))
    assert sorted(store.changed(since)) == sorted(store.pseudonyms(ids))
    assert len(store.exams(store.changed(since))) == 12
    store.erase("old")
    assert store.changed(since) is None


def test_ids_are_never_stored_in_the_clear(site):
    site.store.put_measurements([reading(iop=11)])
    (patient,) = site.store.exams()["patient"]
    assert (site.store.pseudonym(" mrn-4711"), site.store.clinic_id(patient)) == (patient, "MRN-4711")
    assert b"MRN-4711" not in everything(site)
    assert int(site.store.exams()["draw"][0]).to_bytes(8) not in everything(site)
    assert not any(path.stat().st_mode & 0o077 for path in site.folder.rglob("*"))


def test_ids_of_any_script_come_back_from_many_pages_and_an_erased_one_is_in_none(site):
    ids = [f'患者 "{number}" é' * (1 + number % 5) for number in range(600)]
    for batch in ids[:300], ids[200:]:
        site.store.put_measurements([reading(who, iop=11) for who in batch])
    site.store.erase(ids[7])
    assert site.store.clinic_ids(site.store.pseudonyms(ids)) == [*ids[:7], None, *ids[8:]]
    assert set(site.store.exams()["draw"]) == set(site.store.identities.draws(ids[:7] + ids[8:]))
    with site.store.transaction() as db:
        pages = [Page.unseal(site.store.identities, sealed) for (sealed,) in db.execute("SELECT sealed FROM pages")]
    assert {one for page in pages for one in json.loads(page.clinic_ids)} == {*ids[:7], None, *ids[8:]}


def test_an_altered_page_of_ids_is_noticed(site):
    site.store.put_measurements([reading(iop=11)])
    with site.store.transaction() as db:
        (sealed,) = db.execute("SELECT sealed FROM pages").fetchone()
        db.execute("UPDATE pages SET sealed = ?", [sealed[:20] + bytes([sealed[20] ^ 1]) + sealed[21:]])
    with pytest.raises(Failure, match="damaged"):
        site.store.exams()


def test_erasure_leaves_no_trace_but_spares_a_shared_photo(site):
    batch = [reading(photo=0, iop=33.123456), reading(eye="left", photo=1), reading("other", photo=1)]
    site.store.put_measurements(batch)
    (site.cache / "features").write_text("x")
    traces = [bytes.fromhex(site.store.pseudonym("MRN-4711")), pd.Series([33.123456]).to_numpy(">f8").tobytes()]
    assert all(trace in everything(site) for trace in traces)
    assert site.store.erase("MRN-4711") == 2
    assert not any(trace in everything(site) for trace in traces)
    assert [str(path) for path in site.store.images.iterdir()] == site.store.exams()["photo"].tolist()
    assert not any(site.cache.iterdir())
    with pytest.raises(InputError, match="no patient"):
        site.store.erase("MRN-4711")


def test_a_lost_key_and_a_later_format_are_refused(site):
    site.store.close()
    (site.keys / "store.key").unlink()
    with pytest.raises(Failure, match="restore it"):
        Site.open(site.folder).store.exams()
    with closing(sqlite3.connect(site.folder / "store.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="upgrade"):
        Site.open(site.folder).store.exams()
