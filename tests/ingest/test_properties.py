"""Whatever is written is read back, and no damage to a file ends in anything but a message."""

import tempfile
from datetime import date
from pathlib import Path
from random import Random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glaucofed_clients.ingest import read_exams
from glaucofed_clients.ingest.dates import OrderNeeded, read_dates
from glaucofed_common.errors import InputError
from tests.ingest import files
from tests.ingest.test_tables import saved, workbook

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom", "ignore:::PIL")

DATES = st.dates(date(1930, 1, 1), date(2025, 12, 31))
ROWS = st.tuples(st.from_regex(r"0[0-9]{1,6}|P[ ,;\"]?[0-9]{1,3}", fullmatch=True), DATES, st.integers(-3800, 0))
SAMPLES = {
    "a.csv": files.CLINIC.encode(),
    "a.xlsx": saved(workbook(only=[line.split(",") for line in files.CLINIC.splitlines()])),
    "a.xml": files.humphrey(0, 1).encode(),
    "a.json": files.bundle(files.fhir_resources()).encode(),
    "field.dcm": files.dicom_field(),
    "report.dcm": files.dicom_report(),
    "photo.dcm": files.dicom_photo(files.noise(0, (4, 4))),
    **{f"a.{kind}": files.encoded(files.noise(0, (8, 8)), kind) for kind in ("jpeg", "png", "tiff")},
}


def read(name, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        with read_exams(Path(folder, name)) as exams:
            return exams.sort_values("row")


@given(
    st.lists(ROWS, min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.integers(0, 3),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_table_is_read_as_it_was_written(rows, delimiter, decimal, titles, newline):
    table = pd.DataFrame([(who, day, level / 100) for who, day, level in rows], columns=["Patient", "Date", "MD"])
    text = f"Export{newline}" * titles + table.to_csv(
        index=False, sep=delimiter, decimal=decimal, lineterminator=newline
    )
    exams = read("a.csv", text.encode())
    assert list(zip(exams["patient"], exams["date"].dt.date, exams["field_md"], strict=True)) == list(
        table.itertuples(index=False)
    )


@settings(max_examples=300)
@given(
    st.lists(DATES, min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%b %d, %Y"]),
)
def test_a_date_is_read_rightly_or_asked_about(days, spelling):
    try:
        found = read_dates([day.strftime(spelling) for day in days])
    except OrderNeeded:
        assert all(day.day <= 12 for day in days)
    else:
        assert found.tolist() == [(day - date(1970, 1, 1)).days for day in days]


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=25)
@given(st.integers(0, 2**32), st.booleans())
def test_damage_gets_a_message_that_names_the_file(name, seed, cut):
    random = Random(seed)
    content = bytearray(SAMPLES[name])
    for _ in range(3):
        content[random.randrange(len(content))] = random.choice(b'\0\xff"<,0a')
    try:
        exams = read(name, content[: random.randrange(len(content))] if cut else content)
    except InputError as error:
        assert name in str(error)
    else:
        assert len(exams)
