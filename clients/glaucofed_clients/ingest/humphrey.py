"""The XML export of the Humphrey Field Analyzer."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from glaucofed_clients.ingest import limits
from glaucofed_clients.ingest.contents import Contents, Record
from glaucofed_clients.ingest.points import field_mean
from glaucofed_common.errors import InputError

_EYES = {"0": "left", "1": "right"}


def read_humphrey(path: Path) -> Contents:
    root = _parse(path)
    parents = {child: parent for parent in root.iter() for child in parent}
    contents = Contents()
    tests = list(root.iter("THRESHOLD_TEST")) or list(root.iter("GLOBAL_INDICES"))
    if not tests:
        raise InputError(f"{path}: not a Humphrey export of a threshold test: it has no GLOBAL_INDICES")
    for test, scope in zip(tests, _scopes(tests, parents), strict=True):
        site = scope.get("SITE")
        if site not in _EYES:
            contents.faults.append(f"SITE is {site!r}, and must be 0 (left) or 1 (right)")
        else:
            contents.records.append(_record(test, scope, _EYES[site]))
    return contents


def _parse(path: Path) -> Element:
    """With plain upper-case tags."""
    limits.check_size(path, limits.XML_BYTES)
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in (events := iterparse(file, events=("start", "end"))):
                depth += 1 if event == "start" else -1
                if depth > limits.DEPTH:
                    raise InputError(f"{path}: it is nested deeper than the limit of {limits.DEPTH}")
                element.tag = element.tag.rpartition("}")[2].upper()
    except DefusedXmlException:
        raise InputError(f"{path}: it defines XML entities, which no export needs; export it again") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not XML, or cut short ({error}); export it again") from None
    root: Element = events.root
    return root


def _ancestors(element: Element, parents: Mapping[Element, Element]) -> Iterator[Element]:
    yield element
    while element in parents:
        yield (element := parents[element])


def _scopes(tests: list[Element], parents: Mapping[Element, Element]) -> Iterator[dict[str, str]]:
    """Per test the texts of the elements around it: the nearest of each name, and none from another test's branch."""
    branches = {ancestor for test in tests for ancestor in _ancestors(test, parents)}
    texts = {branch: _texts(branch, branches) for branch in branches}
    for test in tests:
        yield {name: text for level in reversed([*_ancestors(test, parents)]) for name, text in texts[level].items()}


def _texts(branch: Element, branches: set[Element]) -> dict[str, str]:
    """By "TAG" and by "PARENT/TAG"."""
    found: dict[str, str] = {}
    for child in (child for child in branch if child not in branches):
        for parent, element in [(branch, child), *((inner, leaf) for inner in child.iter() for leaf in inner)]:
            for name in element.tag, f"{parent.tag}/{element.tag}":
                found.setdefault(name, (element.text or "").strip())
    return found


def _record(test: Element, scope: Mapping[str, str], eye: str) -> Record:
    sites = test.iter("THRESHOLD_XY_LOCATION")
    points = [[site.findtext(name) or "nan" for name in ("X", "Y", "THRESHOLD_1")] for site in sites]
    try:
        mean = field_mean([(float(x), float(y), float(level.replace("<0", "0"))) for x, y, level in points], eye)
    except ValueError:
        mean = None
    return {
        "patient": scope.get("PATIENT_ID"),
        "eye": eye,
        "date": scope.get("VISIT_DATE"),
        "birth_date": scope.get("BIRTH_DATE"),
        "device": "Humphrey",
        **{f"field_{index.lower()}": scope.get(f"GLOBAL_INDICES/{index}") for index in ("MD", "PSD", "VFI")},
        "field_mean_sensitivity": mean,
        "fixation_losses": _share(scope, "FIXATION_CHECK"),
        "false_positives": scope.get("FALSE_POSITIVE_PERCENT") or _share(scope, "FALSE_POSITIVES"),
        "false_negatives": scope.get("FALSE_NEGATIVE_PERCENT") or _share(scope, "FALSE_NEGATIVES"),
    }


def _share(scope: Mapping[str, str], check: str) -> str | None:
    """As "2/15", which reads as a percentage. None where there was no trial."""
    errors, trials = (scope.get(f"{check}/{name}", "") for name in ("ERRORS", "TRIALS"))
    return f"{errors}/{trials}" if errors and trials.strip("0") else None
