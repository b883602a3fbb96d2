"""Tables as people save them give what a clean one gives, and what is unclear is asked."""

import io
import re
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pytest

from glaucofed_clients.ingest import import_file, read_exams
from glaucofed_clients.ingest.headers import split_unit
from glaucofed_common.errors import InputError
from tests.ingest.files import CLINIC, kinds, load, stored

FIELDS = ("eye", "date", "label", "iop", "corneal_thickness", "field_md")
EXPECTED = [
    ("007", "left", "2021-03-25", 0, 16, 520, 0.5),
    ("007", "right", "2021-03-25", 1, 24.5, 512, -6.25),
    ("7", "right", "2021-11-02", 0, 14.25, 561, -0.75),
    ("A-12", "left", "2022-01-30", 1, 31, 498, -12.125),
]
HEADER, BODY = CLINIC.split("\n", 1)


def dated(spelling):
    return re.sub(r"\d{4}-\d\d-\d\d", lambda found: date.fromisoformat(found[0]).strftime(spelling), CLINIC)


SAVED = {
    "clean": CLINIC,
    "semicolons": CLINIC.replace(",", ";").replace(".", ","),
    "three decimals": re.sub(r"\d+\.\d+", lambda found: f"{float(found[0]):.3f}", CLINIC)
    .replace(",", ";")
    .replace(".", ","),
    "tabs": CLINIC.replace(",", "\t"),
    "windows": "\ufeffsep=,\r\n" + CLINIC.replace("\n", "\r\n"),
    "case and spaces": HEADER.upper().replace(",", " , ") + "\n" + BODY.replace("OD", "od").replace(",", ", "),
    "quotes and spaces": re.sub(r"[^,\n]+", r' "\g<0>" ', CLINIC),
    "title": 'Eye clinic\n\n"Patient\nlist",,,,,,\n' + CLINIC,
    "blank rows": CLINIC.replace("\n7,", "\n\n,,,,,,\n7,") + "\n\n",
    "header again": CLINIC.replace("\n7,", f"\n{HEADER}\n7,"),
    "footer": CLINIC + "Mean,,,,21.4,523,-4.7\nExported by the clinic",
    "units row": f"{HEADER}\n,,,,mmHg,µm,dB\n{BODY}",
    "units as words": f"Patient,Eye,Encounter date,label,IOP mmHg,cct_um,MD in dB\n{BODY}",
    "short rows": CLINIC.replace("md\n", "md,remark\n").rstrip(),
    "units in cells": CLINIC.replace("24.5", "24.5 mmHg").replace("512", "0.512 mm").replace("-6", "\u22126"),
    "labels as floats": CLINIC.replace(",1,", ",1.0,").replace(",0,", ",0.0,"),
    "trailing delimiter": HEADER + "\n" + BODY.replace("\n", ",\n"),
    **{
        way: dated(way)
        for way in ("%d.%m.%Y", "%m/%d/%Y", "%d-%b-%y", "%d%b%Y:09:30:00", "%Y%m%d", "%d %B %Y", "%Y-%m-%dT23:30+09:00")
    },
}


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize("way", SAVED)
def test_saved_any_way(site, way):
    report = load(site, SAVED[way])
    assert stored(site, *FIELDS) == EXPECTED
    assert (report.rows_read, report.rows_stored, report.refused, report.findings) == (4, 4, [], [])


def test_the_draft_imports_like_the_bare_file_and_is_never_overwritten(site):
    report = load(site, "Patient ID,IOP (kPa),Shoe size\n1,2,44\n")
    assert (report.understood, report.ignored) == ({"patient": "Patient ID", "iop": "IOP (kPa)"}, ["Shoe size"])
    corrected = report.source_file.read_text().replace("[columns]", "[columns]\nage = 'Shoe size'")
    report.source_file.write_text(corrected)
    import_file(site, report.source_file)
    assert stored(site, "iop", "age") == [("1", pytest.approx(15, abs=0.01), 44)]
    load(site, "Patient ID,IOP (kPa),Shoe size\n1,2,44\n", dry_run=True)
    assert report.source_file.read_text() == corrected


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("patient,glaucoma,iop\n1,1,15\n2,2,25\n", "values = "),
        ("patient,eye,iop\n1,0,15\n1,1,25\n", '"right" or "left"'),
        ("patient,date,iop\n1,01/02/2024,15\n1,03/04/2024,25\n", "order = "),
        ("patient,date,iop\n1,13/02/2024,15\n1,03/14/2024,25\n", "order = "),
        ("patient,interval,iop\n1,0,15\n1,2,25\n", "unit = "),
        ("patient;Interval (days);iop\n1;1,125;15\n", "decimal = "),
        ("patient,gat,ocular pressure\n1,15,16\n", "could each be iop"),
        ("patient,iop\n1.23457E+11,15\n", "rounded ids"),
        ("patient,iop\n1,15\n2,15,5\n", "row 2 has more cells"),
        ('patient,iop,remark\n1,15,"open\n2,16,\n', "a quote is open"),
        ('patient,iop,remark\n1,15,"open\n2,16,\n3,17,"shut"\n', "row 1 opens a quote"),
        ("patient,iop,iop\n1,15,16\n", "'iop#1' and 'iop#2'"),
        ("patient,date,iop\n1,25/03/21,15\n", "order = "),
        ("patient,iop,cct\n1,15,520\n2,1", "ends in the middle"),
        ("1,15,520\n2,16,530\n", "no header"),
        ("patient,iop,Größe\n1,15,2\n".encode("cp1252"), "encoding = "),
        ("patient,iop\n1,15\n".encode("utf-16-le"), "encoding = "),
        ("", "empty"),
        ("\n\n", "empty"),
        pytest.param("iop," * 6000, "columns is over the limit", id="wide"),
    ],
)
def test_what_is_unclear_is_asked(site, text, advice):
    with pytest.raises(InputError, match=advice) as error:
        load(site, text)
    assert "export" in str(error.value)
    assert site.store.exams().empty


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("cct_mm", ("cct", "mm")),
        ("IOP (mm[Hg])", ("IOP", "mm[Hg]")),
        ("CCT [mm]/OD", ("CCT/OD", "mm")),
        ("Interval Years", ("Interval", "Years")),
        *((name, (name, None)) for name in ("RNFL 3.5 mm", "IOP (1)", "IOP 6 months", "CD ratio", "mm")),
    ],
)
def test_the_unit_in_a_header(header, expected):
    assert split_unit(header) == expected


def test_a_header_says_which_eye_and_unit_but_a_slope_is_no_value(site):
    report = load(site, "id,iopOD,IOP_L_kPa,CCT (mm) OD,MD/year\n1,15,2,0.55,-0.5\n")
    assert stored(site, "eye", "iop", "corneal_thickness") == [("1", "left", 15.00124, None), ("1", "right", 15, 550)]
    assert report.ignored == ["MD/year"]


def test_only_rows_without_an_identity_are_taken_for_totals(site):
    report = load(site, "Initials,id,eye,iop\nAB,1,R,15\nSD,2,R,16\n,Max,L,17\n,Mean,,16\nn = 3,,,\n")
    assert stored(site, "iop") == [("1", 15), ("2", 16), ("Max", 17)]
    assert report.notes == ["Left out as totals or remarks: rows 4, 5."]


def test_names_are_not_taken_for_ids(site):
    load(site, 'Patient,ID,iop\n"Quux, Zebedee",1,15\nAnna Bell,2,16\n')
    assert stored(site, "iop") == [("1", 15), ("2", 16)]


def test_half_a_coding_is_asked_about_and_visits_and_twin_headers_can_be_mapped(site):
    text = "id,visit,dx,iop,iop\n1,Baseline,1,15,25\n1,Month 6,2,16,26\n"
    mapping = "[columns]\npatient = 'id'\niop = 'iop#2'\n"
    with pytest.raises(InputError, match="holds '1'"):
        load(site, text, source=mapping + "label = { column = 'dx', values = { 2 = 1 } }")
    load(site, text, source=mapping + "visit = { column = 'visit', values = { baseline = 0, 'month 6' = 1 } }")
    assert stored(site, "series", "iop") == [("1", 0, 25), ("1", 0, 26)]


def test_percentages_that_a_workbook_holds_as_fractions_are_noticed_in_one_row(site):
    report = load(site, saved(workbook(only=[["id", "md", "vfi", "fp"], [1, -2, 0.95, 0.05]])), "book.xlsx")
    assert kinds(report) == {("unit", "field_vfi"), ("unit", "false_positives")}


def test_keys_settle_what_is_unclear(site):
    load(site, "Nr;Tag;Größe\n1;01.02.2024;15,125\n".encode("cp1252"), source="""encoding = "cp1252"
decimal = ","
[columns]
patient = "nr"
date = { column = "Tag", order = "dmy" }
iop = "Größe"
""")  # fmt: skip
    load(site, "patient\tiop\n2\t9\n".encode("utf-16"), "other.txt", source="encoding = 'utf-16'")
    assert stored(site, "date", "iop") == [("1", "2024-02-01", 15.125), ("2", None, 9)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("shet = 1", "shet: unknown key; did you mean 'sheet'"),
        ("[columns]\niopp = 'iop'", "columns.iopp: .* did you mean 'iop'"),
        ("[columns]\niop = 'lop'", "columns.iop: .* no column 'lop'; did you mean 'iop'"),
        ("[columns]\niop = { colum = 'iop' }", "columns.iop.colum: unknown key; did you mean 'column'"),
        ("[columns]\niop = { column = 'iop', unit = 'mmHq' }", "columns.iop.unit: .* did you mean 'mmHg'"),
        ("[columns]\neye = { column = 'eye', values = { OD = 'rigth' } }", "columns.eye: .* did you mean 'right'"),
        ("[columns]\niop = { column = 'iop', folder = 'x' }", "columns.iop.folder: does not apply"),
        ("[biomarkers.'a\"b']\nunit = 'um'\ncategory = 'onh'", "lower-case letters"),
    ],
)
def test_a_mistake_names_the_key_and_the_nearest(site, source, message):
    with pytest.raises(InputError, match=f"export.toml: .*{message}"):
        load(site, CLINIC, source=source)


def test_an_impossible_value_is_set_aside_and_its_row_kept(site):
    report = load(site, CLINIC.replace("24.5", "245").replace("561", "888").replace("-12.125", "poor"))
    assert [(one.row, one.column, one.value) for one in report.refused] == [
        (1, "iop", "245"),
        (3, "cct", "888"),
        (4, "md", "poor"),
    ]
    assert kinds(report) == {("impossible_value", name) for name in FIELDS[3:]}
    expected = {("007", None, 512, -6.25), ("007", 16, 520, 0.5), ("7", 14.25, None, -0.75), ("A-12", 31, 498, None)}
    assert set(stored(site, *FIELDS[3:])) == expected


def test_unreliable_fields_are_left_out_by_limits_that_can_be_set(site):
    text = "patient,md,fl,fp,iop\n1,-3,2/15,19,10\n2,-4,33,0,11\n3,-5,0,20%,12\n"
    load(site, text)
    assert stored(site, "field_md", "iop") == [("1", -3, 10), ("2", None, 11), ("3", None, 12)]
    load(site, text, source="[reliability]\nfalse_positives = 30")
    assert stored(site, "field_md") == [("1", -3), ("2", None), ("3", -5)]


def test_both_eyes_on_a_row(site):
    report = load(site, "ID,Age,AVERAGETHICKNESS_OD,AVERAGETHICKNESS_OS\n1,60,90,70\n2,50,,999\n3,40,81,\n")
    assert stored(site, "eye", "age", "rnfl_average", "device") == [
        ("1", "left", 60, 70, "Cirrus"),
        ("1", "right", 60, 90, "Cirrus"),
        ("2", "left", 50, None, "Cirrus"),
        ("3", "right", 40, 81, "Cirrus"),
    ]
    assert [(one.row, one.column) for one in report.refused] == [(2, "AVERAGETHICKNESS_OS")]


def test_both_eyes_of_a_row_without_an_id_are_one_patient(site):
    load(site, "IOP OD,IOP OS\n12,13\n14,15\n")
    assert sorted(site.store.exams().groupby("draw")["iop"].sum()) == [25, 29]


def test_a_birth_date_becomes_whole_years_and_sectors_a_quadrant(site):
    load(site, "ID,Eye,DOB,ExamDate,RNFLMean_G,RNFLMean_TS,RNFLMean_NS\n1,R,1950-06-02,2020-06-01,88,120,100\n")
    assert stored(site, "age", "rnfl_superior", "device") == [("1", 69, 110, "Spectralis")]


def test_mean_sensitivity_leaves_out_the_blind_spot_of_either_layout(site):
    points = np.full((6, 54), 30)
    points[:, 0], points[:, [19, 28]] = -2, 0
    rows = [",".join(map(str, [number, "OS", *row])) for number, row in enumerate(points)]
    text = "\n".join(["id,eye," + ",".join(f"l{number}" for number in range(1, 55)), *rows])
    with pytest.raises(InputError, match="mirrored = true"):
        load(site, text)
    mapping = "[columns]\npatient = 'id'\neye = 'eye'\nfield_mean_sensitivity = { points = 'l1..l54', mirrored = true }"
    load(site, text, source=mapping)
    assert site.store.exams()["field_mean_sensitivity"].tolist() == pytest.approx([30 * 51 / 52] * 6)
    assert "field_md" not in site.store.exams()


def test_a_workbook_with_two_header_rows_merged_cells_and_two_sheets(site):
    rows = [
        ["Study list"],
        ["Subject", "Eye", "Date", "RNFL", None],
        [None, None, None, "Mean", "S"],
        [12, "OD", date(2020, 1, 2), 90, "101,5"],
        [None, "OS", date(2020, 1, 2), "/", 80],
    ]
    book = workbook(first=[["id", "iop"], [1, 2]], second=rows)
    book["second"].merge_cells("A4:A5")
    with pytest.raises(InputError, match="second, first all fit"):
        load(site, saved(book), "book.xlsx")
    with pytest.raises(InputError, match="did you mean 'second'"):
        load(site, saved(book), "book.xlsx", "sheet = 'secnd'")
    load(site, saved(book), "book.xlsx", "sheet = 'Second'")
    assert stored(site, "eye", "date", "rnfl_average", "rnfl_superior") == [
        ("12", "left", "2020-01-02", None, 80),
        ("12", "right", "2020-01-02", 90, 101.5),
    ]


def test_workbooks_past_the_limits_or_damaged_are_refused(site):
    book = workbook(only=[["id", "iop"], [1, 2]])
    whole = saved(book)
    book["only"]["XFD1048576"] = 1
    bomb = io.BytesIO()
    with zipfile.ZipFile(bomb, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "x")
        archive.filelist[0].file_size = 2**31 - 1
    for content, message in [
        (saved(book), "stray cells"),
        (bomb.getvalue(), "unpacks to over"),
        (whole[: len(whole) // 2], "not a workbook"),
        (CLINIC, "not a workbook"),
    ]:
        with pytest.raises(InputError, match=f"book.xlsx: .*{message}"):
            load(site, content, "book.xlsx")


def test_a_table_past_the_size_limit_is_refused_unread(site, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(InputError, match=r"huge\.csv: .* over the limit"):
        import_file(site, tmp_path / "huge.csv")


def test_without_ids_a_row_of_empty_cells_keeps_its_number(tmp_path):
    (tmp_path / "new.csv").write_text("iop,md,shoe\n30,-9,44\n,,\n\n15,0,38\n,,\n")
    with read_exams(tmp_path / "new.csv") as exams:
        assert (dict(zip(exams["row"], exams["iop"], strict=True)), exams.attrs["ignored"]) == (
            {1: 30, 3: 15},
            ["shoe"],
        )


def test_read_exams_gives_every_input_row_and_needs_no_labels(tmp_path):
    (tmp_path / "new.csv").write_text("id,date,iop\nb,2021-05-01,20\nb,2020-05-01,200\n,,\nc,,\n,2020-01-01,12\n")
    (tmp_path / "new.toml").write_text("table='new.csv'\n[columns]\npatient='id'\ndate='date'\niop='iop'\nlabel='gone'")
    with read_exams(tmp_path / "new.toml") as exams:
        assert exams["row"].tolist() == [2, 1, 3, 4]
        assert exams["series"].tolist() == [0, 0, 1, 2]
        assert exams["patient"].fillna("").tolist() == ["b", "b", "c", ""]
        assert exams["iop"].fillna(-1).tolist() == [-1, 20, -1, 12]
        assert [bool(note) for note in exams["note"]] == [True, False, False, False]
