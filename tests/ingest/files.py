"""Made-up exports in each format that is read, and a short way to import them."""

import io
import json

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from glaucofed_clients.ingest import import_file

CLINIC = """\
patient,eye,date,label,iop,cct,md
007,OD,2021-03-25,1,24.5,512,-6.25
007,OS,2021-03-25,0,16,520,0.5
7,OD,2021-11-02,0,14.25,561,-0.75
A-12,OS,2022-01-30,1,31,498,-12.125
"""
NAME = "Zebedee^Quux"


def load(site, text, name="export.csv", source=None, **options):
    """Import a text, bare or under the given source file's text."""
    path = site.folder.parent / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    if source is not None:
        path = path.with_suffix(".toml")
        path.write_text(f"table = '{name}'\n{source}")
    return import_file(site, path, **options)


def stored(site, *columns):
    """The examinations as sorted tuples that start with the clinic's id. Dates are text, and gaps None."""
    exams = site.store.exams()
    exams = (
        exams.assign(date=exams["date"].dt.strftime("%Y-%m-%d")).reindex(columns=["patient", *columns]).astype(object)
    )
    rows = exams.where(exams.notna(), None).itertuples(index=False)
    return sorted(((site.store.clinic_id(patient), *rest) for patient, *rest in rows), key=str)


def kinds(report):
    return {(finding.kind, finding.field) for finding in report.findings}


def noise(seed, size=(48, 40), level=128):
    pixels = np.random.default_rng(seed).integers(level - 60, level + 60, (size[1], size[0], 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def code(value, scheme="DCM"):
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=value)]


def dicom(kind, syntax=uid.ExplicitVRLittleEndian, **elements):
    person = {"PatientName": NAME, "PatientID": "0042", "PatientBirthDate": "19570823", "PatientSex": "F"}
    file = item(SOPClassUID=f"1.2.840.10008.5.1.4.1.1.{kind}", SOPInstanceUID="1.2.3", StudyDate="20230405", **person)
    file.update(elements)
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = syntax
    content = io.BytesIO()
    pydicom.dcmwrite(content, file, enforce_file_format=True)
    return content.getvalue()


def dicom_photo(image, **elements):
    layout = {"Rows": image.height, "Columns": image.width, "SamplesPerPixel": 3, "PlanarConfiguration": 0}
    depth = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
    pixels = {"PhotometricInterpretation": "RGB", "PixelData": image.tobytes(), "ImageLaterality": "L"}
    return dicom("77.1.5.1", **layout | depth | pixels | elements)


def dicom_field(losses=2, **elements):
    points = [
        item(VisualFieldTestPointXCoordinate=x, VisualFieldTestPointYCoordinate=-3, SensitivityValue=level)
        for x, level in [(-15, 30), (3, 20), (15, 0)]
    ]
    vfi = item(ConceptNameCodeSequence=code("111852"), NumericValue=87)
    return dicom(
        "80.1",
        MeasurementLaterality="R",
        ManufacturerModelName="HFA3",
        ResultsNormalsSequence=[item(GlobalDeviationFromNormal=-5.3, LocalizedDeviationFromNormal=4.1)],
        VisualFieldGlobalResultsIndexSequence=[item(DataObservationSequence=[vfi])],
        FixationSequence=[item(FixationCheckedQuantity=16, PatientNotProperlyFixatedQuantity=losses)],
        VisualFieldCatchTrialSequence=[
            item(FalsePositivesEstimate=3, FalseNegativesQuantity=1, NegativeCatchTrialsQuantity=10)
        ],
        VisualFieldTestPointSequence=points,
        **elements,
    )


def dicom_report():
    def number(name, value, unit):
        measured = item(NumericValue=value, MeasurementUnitsCodeSequence=code(unit, "UCUM"))
        return item(ValueType="NUM", ConceptNameCodeSequence=code(name), MeasuredValueSequence=[measured])

    def group(side, *numbers):
        laterality = item(ValueType="CODE", ConceptCodeSequence=code(side, "SCT"))
        site = item(ValueType="CODE", ConceptCodeSequence=code("81745001", "SCT"), ContentSequence=[laterality])
        return item(ValueType="CONTAINER", ContentSequence=[site, *numbers])

    right = group("24028007", number("131264", 91, "um"), number("131257", 0.6, "{ratio}"), number("999", 1, "um"))
    groups = [right, group("7771000", number("131264", 0.072, "mm"))]
    return dicom("88.33", ManufacturerModelName="Cirrus", ContentSequence=groups)


def humphrey(*sites):
    series = "".join(
        f"""
   <SERIES>
    <SITE>{site}</SITE>
    <FIELD_EXAM><STATIC_TEST>
     <FALSE_POSITIVES><FALSE_POSITIVE_PERCENT>4</FALSE_POSITIVE_PERCENT></FALSE_POSITIVES>
     <FALSE_NEGATIVES><TRIALS>10</TRIALS><ERRORS>1</ERRORS></FALSE_NEGATIVES>
     <FIXATION_CHECK><TRIALS>16</TRIALS><ERRORS>2</ERRORS></FIXATION_CHECK>
     <THRESHOLD_TEST>
      <THRESHOLD_SITE_LIST>
       <THRESHOLD_XY_LOCATION><X>15</X><Y>-3</Y><THRESHOLD_1>10</THRESHOLD_1></THRESHOLD_XY_LOCATION>
       <THRESHOLD_XY_LOCATION><X>-15</X><Y>-3</Y><THRESHOLD_1>30</THRESHOLD_1></THRESHOLD_XY_LOCATION>
      </THRESHOLD_SITE_LIST>
      <STATPAC><GLOBAL_INDICES><MD>-{site + 2}.5</MD><PSD>3.25</PSD><VFI>93</VFI></GLOBAL_INDICES></STATPAC>
     </THRESHOLD_TEST>
    </STATIC_TEST></FIELD_EXAM>
   </SERIES>"""
        for site in sites
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<HFA_EXPORT>
 <PATIENT>
  <FULL_NAME>{NAME}</FULL_NAME><PATIENT_ID>0042</PATIENT_ID><BIRTH_DATE>1957-08-23</BIRTH_DATE>
  <STUDY><VISIT_DATE>2023-04-05</VISIT_DATE>{series}
  </STUDY>
 </PATIENT>
</HFA_EXPORT>
"""


def concept(value, system="http://loinc.org"):
    return {"coding": [{"system": system, "code": value}]}


def observation(what, value, unit, **more):
    return {
        "resourceType": "Observation",
        "status": "final",
        "code": concept(what) if isinstance(what, str) else what,
        "subject": {"reference": "Patient/p1"},
        "effectiveDateTime": "2023-04-05T23:30:00-05:00",
        "valueQuantity": {"value": value, "code": unit},
    } | more


def fhir_resources():
    snomed = "http://snomed.info/sct"
    site = {
        "url": "http://hl7.org/fhir/StructureDefinition/bodySite",
        "valueReference": {"reference": "BodyStructure/l"},
    }
    pressures = [observation(what, value, "mm[Hg]") for what, value in [("8480-6", 132), ("8462-4", 81)]]
    components = [{key: part[key] for key in ("code", "valueQuantity")} for part in pressures]
    person = {
        "name": [{"text": NAME}],
        "birthDate": "1957-08-23",
        "gender": "female",
        "identifier": [{"value": "0042"}],
    }
    return [
        {"resourceType": "Patient", "id": "p1", **person},
        {"resourceType": "BodyStructure", "id": "l", "locationQualifier": [concept("7771000", snomed)]},
        observation("79892-6", 21.5, "mm[Hg]"),
        observation("79825-6", 0.545, "mm"),
        observation(concept("41633001", snomed), 17, "mm[Hg]", bodySite={"extension": [site]}),
        observation("85354-9", 0, "", valueQuantity=None, component=components),
        observation("79893-4", 70, "mm[Hg]", status="entered-in-error"),
    ]


def bundle(resources):
    entries = [{"resource": resource} for resource in resources]
    return json.dumps({"resourceType": "Bundle", "type": "collection", "entry": entries}, indent=1)


def ndjson(resources):
    return "".join(json.dumps(resource) + "\n" for resource in resources)
