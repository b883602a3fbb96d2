"""Photos, DICOM, Humphrey XML and FHIR."""

import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from pydicom import uid
from pydicom.encaps import encapsulate

from glaucofed_clients.images import clean_copy, decode_image
from glaucofed_clients.ingest import import_file, read_exams
from glaucofed_common.errors import InputError
from tests.ingest import files
from tests.ingest.files import NAME, encoded, kinds, load, noise, stored

FIELD = ("eye", "date", "age", "field_md", "field_vfi", "field_mean_sensitivity", "fixation_losses", "false_negatives")
FHIR = ("eye", "date", "iop", "corneal_thickness", "systolic_pressure", "sex")


def named_exif(orientation=1):
    exif = Image.Exif()
    exif.update({270: NAME, 274: orientation})
    return exif


def assert_nameless(site):
    for path in filter(lambda path: path.is_file(), site.folder.rglob("*")):
        assert not any(secret in path.read_bytes() for secret in (b"Zebedee", b"19570823", b"1957-08-23")), path


def named_images():
    text = PngImagePlugin.PngInfo()
    text.add_text("Patient", NAME)
    jpeg = {"exif": named_exif(), "comment": NAME, "xmp": NAME.encode(), "icc_profile": NAME.encode()}
    return {
        "jpg": encoded(noise(0), "JPEG", **jpeg) + NAME.encode(),
        "jpeg": encoded(noise(0), "JPEG", progressive=True, restart_marker_rows=1, **jpeg),
        "png": encoded(noise(0), pnginfo=text, icc_profile=NAME.encode()),
        "tif": encoded(noise(0), "TIFF", description=NAME),
    }


@pytest.mark.parametrize("suffix", named_images())
def test_a_stored_image_has_every_pixel_and_nothing_else(site, suffix):
    content = named_images()[suffix]
    report = load(site, content, f"{NAME}.{suffix}")
    (path,) = site.store.exams()["photo"]
    assert np.array_equal(Image.open(path), Image.open(io.BytesIO(content)))
    assert kinds(report) == {("no_patient_id", "patient")}
    assert_nameless(site)


def test_images_are_turned_upright_and_brought_to_eight_bits():
    assert decode_image(clean_copy(encoded(noise(0), "JPEG", exif=named_exif(6)))[1]).size == (40, 48)
    deep = Image.fromarray(np.array([[0, 2000, 4000]], dtype=np.uint16))
    assert np.asarray(decode_image(encoded(deep, "TIFF"))).tolist() == [[0, 128, 255]]


def test_bad_images_are_named_and_the_rest_is_stored(site, tmp_path):
    (tmp_path / "pictures").mkdir()
    images = {
        "Good.JPG": encoded(noise(0), "JPEG"),
        "cut.jpg": encoded(noise(1), "JPEG")[:900],
        "text.png": b"no image",
        "vast.png": encoded(Image.new("1", (9000, 9000))),
    }
    for name, content in images.items():
        (tmp_path / "pictures" / name).write_bytes(content)
    rows = "".join(f"{number},15,{name}\n" for number, name in enumerate(["good", *list(images)[1:], "gone.jpg"]))
    done = []
    mapping = "[columns]\npatient = 'id'\niop = 'iop'\nphoto = { column = 'image', folder = 'pictures' }"
    report = load(site, "id,iop,image\n" + rows, source=mapping, progress=lambda *state: done.append(state))
    assert [one.value for one in report.refused] == ["cut.jpg", "text.png", "vast.png", "gone.jpg"]
    assert "over the limit" in report.refused[2].reason
    assert (report.rows_stored, site.store.exams()["photo"].count(), done[-1]) == (5, 1, (5, 5))
    with pytest.raises(InputError, match="leads out of"):
        load(site, "id,iop,image\n1,15,../export.csv\n", source=mapping)


def test_file_names_can_say_whose_photo_it_is(site, tmp_path):
    for seed, name in enumerate(["07_OD.png", "07_OS.png"]):
        noise(seed).save(tmp_path / name)
    mapping = "patient = { column = 'file', pattern = '(.*)_' }\neye = { column = 'file', pattern = '_(..)' }"
    (tmp_path / "photos.toml").write_text(f"files = '*.png'\n[columns]\n{mapping}")
    import_file(site, tmp_path / "photos.toml")
    assert stored(site, "eye") == [("07", "left"), ("07", "right")]


def test_folders_can_say_the_label_and_other_files_are_counted(site, tmp_path):
    for seed, name in enumerate(["all/Sick/1.png", "all/well/1.png", "all/well/._1.png", "all/well/2.bmp"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        noise(seed).save(tmp_path / name)
    mapping = "label = { column = 'path', pattern = '(sick|well)/', values = { sick = 1, well = 0 } }"
    (tmp_path / "photos.toml").write_text(f"files = 'all/*/*'\n[columns]\n{mapping}")
    report = import_file(site, tmp_path / "photos.toml")
    assert (stored(site, "label"), report.refused, report.ignored) == ([(None, 0), (None, 1)], [], [".bmp files (1)"])


def test_a_bare_table_finds_photos_named_without_their_suffix(site, tmp_path):
    (tmp_path / "pictures").mkdir()
    noise(0).save(tmp_path / "pictures" / "A1.png")
    assert load(site, "id,image,label\n1,a1,0\n").refused == []
    assert site.store.exams()["photo"].count() == 1


def test_a_placeholder_for_the_birth_date_costs_only_the_age(site):
    load(site, files.dicom_field(PatientBirthDate="19000101", AcquisitionDateTime="2023"), "field.dcm")
    assert stored(site, "date", "age", "field_md") == [("0042", "2023-04-05", None, -5.3)]


def test_a_folder_of_dicom_makes_one_visit_per_eye(site, tmp_path):
    (tmp_path / "pacs").mkdir()
    hidden = [files.item(ModifiedAttributesSequence=[files.item(PatientName=NAME)])]
    export = {
        "IMG1": files.dicom_photo(noise(0), OriginalAttributesSequence=hidden),
        "field.dcm": files.dicom_field(),
        "report.dcm": files.dicom_report(),
        "cut.dcm": files.dicom_field()[:-20],
    }
    for name, content in export.items():
        (tmp_path / "pacs" / name).write_bytes(content)
    report = import_file(site, tmp_path / "pacs")
    assert stored(site, *FIELD, "rnfl_average", "cup_disc_vertical") == [
        ("0042", "left", "2023-04-05", 65, None, None, None, None, None, 72, None),
        ("0042", "right", "2023-04-05", 65, -5.3, 87, 25, 12.5, 10, 91, 0.6),
    ]
    assert site.store.devices().iloc[0][["field_md", "rnfl_average"]].tolist() == ["HFA3", "Cirrus"]
    assert np.array_equal(Image.open(site.store.exams()["photo"].iloc[1]), noise(0))
    assert ["cut.dcm" in one.reason for one in report.refused] == [True]
    assert report.ignored == ["999"]
    assert_nameless(site)


def test_a_jpeg_inside_dicom_is_kept_as_it_is_less_its_metadata(site):
    jpeg = named_images()["jpg"]
    pixels = {"PixelData": encapsulate([jpeg]), "PhotometricInterpretation": "YBR_FULL_422"}
    load(site, files.dicom_photo(noise(0), syntax=uid.JPEGBaseline8Bit, **pixels), "photo.dcm")
    (path,) = site.store.exams()["photo"]
    assert path.endswith(".jpg")
    assert np.array_equal(Image.open(path), Image.open(io.BytesIO(jpeg)))
    assert_nameless(site)


def test_humphrey_xml(site):
    load(site, files.humphrey(0, 1), "field.xml")
    assert stored(site, *FIELD) == [
        ("0042", "left", "2023-04-05", 65, -2.5, 93, 10, 12.5, 10),
        ("0042", "right", "2023-04-05", 65, -3.5, 93, 30, 12.5, 10),
    ]
    assert_nameless(site)


@pytest.mark.parametrize("form", ["bundle", "ndjson", "bulk"])
def test_fhir(site, tmp_path, form):
    resources = files.fhir_resources()
    if form == "bulk":
        for _ in range(2):
            (tmp_path / f"{resources[0]['resourceType']}.ndjson").write_text(files.ndjson([resources.pop(0)]))
    text, name = (files.bundle(resources), "a.json") if form == "bundle" else (files.ndjson(resources), "a.ndjson")
    assert load(site, text, name).refused == []
    assert stored(site, *FHIR) == [
        ("0042", "left", "2023-04-05", 17, None, 132, "female"),
        ("0042", "right", "2023-04-05", 21.5, 545, 132, "female"),
    ]
    assert_nameless(site)


def test_fhir_points_across_files_and_may_name_the_eye_in_words(site, tmp_path):
    iop = files.concept("41633001", "http://snomed.info/sct")
    searched = {"reference": "Patient?identifier=http://example.org/mrn|0042"}
    observations = [
        files.observation(iop, 15, "mm[Hg]", bodySite={"text": "Left eye"}),
        files.observation(iop, 25, "mm[Hg]", bodySite={"text": "OD"}, subject=searched),
    ]
    (tmp_path / "ehr").mkdir()
    (tmp_path / "ehr" / "a.json").write_text(files.bundle(observations))
    (tmp_path / "ehr" / "b.json").write_text(files.bundle(files.fhir_resources()[:1]))
    import_file(site, tmp_path / "ehr")
    assert stored(site, "eye", "iop") == [("0042", "left", 15), ("0042", "right", 25)]


def test_rows_to_score_hold_their_whole_visit_and_a_bad_record_stops_nothing(tmp_path):
    (tmp_path / "a.json").write_text(files.bundle([*files.fhir_resources(), files.observation("79892-6", 1, "kg")]))
    with read_exams(tmp_path / "a.json") as exams:
        rows = exams.set_index("row")[["iop", "corneal_thickness", "systolic_pressure"]].fillna(0)
        assert rows.loc[[1, 2, 3, 6]].values.tolist() == [[21.5, 545, 132], [21.5, 545, 132], [17, 0, 132], [0, 0, 0]]
        assert "'kg'" in exams.set_index("row")["note"][6]


def test_a_bad_observation_is_refused_and_the_others_stay(site):
    left = files.concept("7771000", "http://snomed.info/sct")
    observations = [
        files.observation("79892-6", 20, "mm[Hg]", bodySite=left),
        files.observation("79892-6", 20, "kg"),
        files.observation("79892-6", 20, "mm[Hg]", subject=[]),
        files.observation("29463-7", 80, "kg"),
        files.observation("79893-4", 14, "mm[Hg]"),
    ]
    report = load(site, files.bundle(observations), "a.json")
    for one, reason in zip(report.refused, ["both the right and the left", "'kg'", "no subject"], strict=True):
        assert reason in one.reason
    assert (stored(site, "eye", "iop"), report.ignored) == ([("p1", "left", 14)], ["http://loinc.org 29463-7"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.dcm", files.dicom_field(Laterality="L"), "both the right and the left"),
        ("a.dcm", files.dicom_photo(noise(0), BurnedInAnnotation="YES"), "burned"),
        ("a.dcm", files.dicom_photo(noise(0), Rows=60000, Columns=60000), "over the limit"),
        ("a.dcm", files.dicom_photo(noise(0))[:-100], "damaged"),
        ("a.dcm", "text", "not DICOM"),
        ("a.jpg", "text", "not a JPEG"),
        ("a.xml", "<a>" * 10_000, "deeper than"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        ("a.xml", files.humphrey(1)[:300], "cut short"),
        ("a.xml", "<html/>", "not a Humphrey export"),
        ("a.json", "[" * 100_000, "deeper than"),
        ("a.json", files.bundle(files.fhir_resources())[:-9], "cut short"),
        ("a.json", '{"a": 1}', "not FHIR"),
        ("a.ndjson", files.ndjson(files.fhir_resources())[:-9], "line 7"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_wrong_file_is_named(site, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        load(site, content, name)
    assert site.store.exams().empty
