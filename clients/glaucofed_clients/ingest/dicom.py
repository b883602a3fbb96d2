"""DICOM: photos, static perimetry and structured reports of key measurements."""

import struct
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from PIL import Image, ImageOps
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pydicom.pixels.processing import apply_color_lut

from glaucofed_clients.images import check_pixels, eight_bits
from glaucofed_clients.ingest import limits
from glaucofed_clients.ingest.contents import SNOMED_SIDES, Contents, Record, one_eye
from glaucofed_clients.ingest.points import field_mean
from glaucofed_common import units
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError

_CLASSES = "1.2.840.10008.5.1.4.1.1."
_IMAGES = {"77.1.5.1": "photo", "77.1.5.2": "photo", "77.1.5.7": "angiogram"}
_PERIMETRY = "80.1"
_EYES = {"R": "right", "L": "left", "G-A100": "right", "G-A101": "left", **SNOMED_SIDES}
_FAULTS = (OSError, ValueError, TypeError, KeyError, IndexError, AttributeError, EOFError, RuntimeError, StopIteration)

# pydicom's warnings quote the values that they are about, which may be a patient's.
warnings.filterwarnings("ignore", module="pydicom")


@contextmanager
def _opened(path: Path) -> Iterator[Dataset]:
    """pydicom parses lazily, so a damaged file can fail at any access."""
    limits.check_size(path, limits.DICOM_BYTES)
    try:
        if read_file_meta_info(path).get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            raise InputError(f"{path}: a deflated file can unpack to any size; export it uncompressed, or as JPEG")
        file = pydicom.dcmread(path, defer_size="64 KB")
        _check_whole(file, path)
        yield file
    except (*_FAULTS, InvalidDicomError, BytesLengthException, struct.error, zlib.error) as error:
        raise InputError(f"{path}: not DICOM, or damaged ({type(error).__name__}); export it again") from None


def _check_whole(file: Dataset, path: Path) -> None:
    """pydicom takes a file that was cut short for one that ends there."""
    last: Any = file.get_item(max(file.keys()), keep_deferred=True)
    if last.is_raw and last.length != 0xFFFFFFFF and last.value_tell + last.length != path.stat().st_size:
        raise EOFError


def read_dicom(path: Path, known: Mapping[str, Biomarker]) -> Contents:
    with _opened(path) as file:
        kind = str(file.SOPClassUID).removeprefix(_CLASSES)
        sides = (file.get(tag) for tag in ("MeasurementLaterality", "ImageLaterality", "Laterality"))
        eye = one_eye(map(_EYES.get, sides), path)
        visit = _visit(file)
        if kind in _IMAGES:
            _check_image(file, path)
            return Contents([visit | {"eye": eye, _IMAGES[kind]: str(path.absolute())}])
        if kind == _PERIMETRY:
            return Contents([visit | {"eye": eye} | _perimetry(file, eye)])
        if "ContentSequence" not in file:
            raise InputError(f"{path}: a DICOM file of the kind '{file.SOPClassUID.name}' holds nothing that is read")
        return _report(file, path, visit, eye, known)


def _visit(file: Dataset) -> Record:
    dates = ("AcquisitionDateTime", "AcquisitionDate", "PerformedProcedureStepStartDate", "StudyDate", "ContentDate")
    days = (str(file.get(tag) or "").replace(".", "")[:8] for tag in dates)
    age = str(file.get("PatientAge") or "")
    return {
        "patient": str(file.get("PatientID") or ""),
        "date": max(days, key=len),  # the first that is whole
        "birth_date": str(file.get("PatientBirthDate") or ""),
        "age": age.removesuffix("Y") if age.endswith("Y") else None,
        "sex": str(file.get("PatientSex") or ""),
        "device": str(file.get("ManufacturerModelName") or file.get("Manufacturer") or ""),
    }


def _item(dataset: Dataset, sequence: str) -> Any:
    """A sequence's first item, or an empty one."""
    return next(iter(dataset.get(sequence) or ()), Dataset())


def _code(dataset: Dataset, sequence: str = "ConceptNameCodeSequence") -> str:
    return str(_item(dataset, sequence).get("CodeValue") or "")


def _number(value: Any) -> float | None:
    """Without the noise of single precision."""
    return None if value in (None, "") else round(float(value), 5)


def _percent(item: Dataset, count: str, trials: str, estimate: str | None = None) -> float | None:
    if estimate and item.get(estimate) is not None:
        return _number(item.get(estimate))
    return 100 * item.get(count) / item.get(trials) if item.get(trials) and item.get(count) is not None else None


def _perimetry(file: Dataset, eye: str | None) -> Record:
    normals, catches = _item(file, "ResultsNormalsSequence"), _item(file, "VisualFieldCatchTrialSequence")
    fixation = _item(file, "FixationSequence")
    results = file.get("VisualFieldGlobalResultsIndexSequence") or ()
    indices = [index for result in results for index in result.get("DataObservationSequence") or ()]
    points = [
        (point.VisualFieldTestPointXCoordinate, point.VisualFieldTestPointYCoordinate, _sensitivity(point))
        for point in file.get("VisualFieldTestPointSequence") or ()
    ]
    return {
        "field_md": _number(normals.get("GlobalDeviationFromNormal")),
        "field_psd": _number(normals.get("LocalizedDeviationFromNormal")),
        "field_vfi": next((_number(index.get("NumericValue")) for index in indices if _code(index) == "111852"), None),
        "field_mean_sensitivity": field_mean(points, eye),
        "fixation_losses": _percent(fixation, "PatientNotProperlyFixatedQuantity", "FixationCheckedQuantity"),
        "false_positives": _percent(
            catches, "FalsePositivesQuantity", "PositiveCatchTrialsQuantity", "FalsePositivesEstimate"
        ),
        "false_negatives": _percent(
            catches, "FalseNegativesQuantity", "NegativeCatchTrialsQuantity", "FalseNegativesEstimate"
        ),
    }


def _sensitivity(point: Dataset) -> float | None:
    return 0 if point.get("StimulusResults") == "NOT SEEN" else _number(point.get("SensitivityValue"))


def _report(file: Dataset, path: Path, visit: Record, eye: str | None, known: Mapping[str, Biomarker]) -> Contents:
    names = {one.codes["dicom"]: name for name, one in known.items() if "dicom" in one.codes}
    contents = Contents()
    by_eye: dict[str | None, Record] = {}
    for item, side in _numeric_items(file, eye, path, 0):
        concept, measured = _item(item, "ConceptNameCodeSequence"), _item(item, "MeasuredValueSequence")
        name = names.get(_code(item)) if concept.get("CodingSchemeDesignator", "DCM") == "DCM" else None
        value = _number(measured.get("NumericValue", item.get("NumericValue")))
        if name is None:
            contents.skipped.append(str(concept.get("CodeMeaning") or _code(item)))
        elif value is not None:
            unit = _code(measured, "MeasurementUnitsCodeSequence") or _code(item, "MeasurementUnitsCodeSequence")
            factor = units.factor("1" if unit.startswith("{") else unit or known[name].unit, known[name].unit)
            if factor is None:
                contents.faults.append(f"{name} is in '{unit}', which does not convert to {known[name].unit}")
            else:
                by_eye.setdefault(side, visit | {"eye": side})[name] = round(value * factor, 10)
    contents.records.extend(by_eye.values())
    return contents


def _numeric_items(item: Dataset, eye: str | None, path: Path, depth: int) -> Iterator[tuple[Dataset, str | None]]:
    """A report's numbers, each with the eye that it or a container above it names."""
    if depth > limits.DEPTH:
        raise InputError(f"{path}: it is nested deeper than the limit of {limits.DEPTH}")
    children = list(item.get("ContentSequence") or ())
    # The side qualifies the container itself, or its finding site.
    codes = [child for child in children if child.get("ValueType") == "CODE"]
    codes += [inner for child in codes for inner in child.get("ContentSequence") or ()]
    eye = one_eye([eye, *(_EYES.get(_code(code, "ConceptCodeSequence")) for code in codes)], path)
    if item.get("ValueType") in ("NUM", "NUMERIC"):
        yield item, eye
    for child in children:
        if child.get("ValueType") != "CODE":
            yield from _numeric_items(child, eye, path, depth + 1)


def _check_image(file: Dataset, path: Path) -> None:
    check_pixels(file.Columns, file.Rows, path)
    if str(file.get("BurnedInAnnotation")).upper() == "YES":
        raise InputError(f"{path}: text that may name the patient is burned into its pixels; export it without")


def read_pixels(path: Path) -> Image.Image | bytes:
    """The first frame: as the JPEG file that it is, or else decoded."""
    with _opened(path) as file:
        _check_image(file, path)
        syntax, colours = file.file_meta.TransferSyntaxUID, file.PhotometricInterpretation
        if syntax == uid.JPEGBaseline8Bit and colours.startswith(("YBR", "MONOCHROME2")):
            return next(generate_frames(file.PixelData, number_of_frames=int(file.get("NumberOfFrames") or 1)))
        try:
            file.pixel_array_options(index=0)
            pixels = file.pixel_array
        except (RuntimeError, NotImplementedError):
            raise InputError(f"{path}: its pixels ({syntax.name}) cannot be decoded; export it uncompressed") from None
        if colours == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, file)
        if pixels.dtype != np.uint8:
            pixels = (pixels.clip(min=0) * (255 / (pixels.max() or 1))).round().astype(np.uint8)
        image = eight_bits(Image.fromarray(pixels))
        return ImageOps.invert(image) if colours == "MONOCHROME1" else image
