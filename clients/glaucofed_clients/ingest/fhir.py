"""FHIR R4 Observations: a Bundle, one resource, or NDJSON."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from glaucofed_clients.ingest import limits
from glaucofed_clients.ingest.contents import SNOMED_SIDES, Contents, Record, one_eye
from glaucofed_common import units
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError

Json = dict[str, Any]

SUFFIXES = (".json", ".ndjson", ".jsonl")
LOCAL_SYSTEM = "urn:glaucofed:biomarker"  # its codes are the catalogue's names
_SYSTEMS = {"http://loinc.org": "loinc", "http://snomed.info/sct": "snomed", LOCAL_SYSTEM: "local"}
_SIDES_IN_WORDS = {"right": "right", "od": "right", "left": "left", "os": "left"}
_WITHDRAWN = ("entered-in-error", "cancelled")
_REFERRED = ("Patient", "BodyStructure", "Device")
_COMPANION = re.compile(rf"(?<![A-Za-z])({'|'.join(_REFERRED)})(?![A-Za-z])", re.IGNORECASE)
_TEXT = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[^][{}"]++')


@dataclass(frozen=True)
class Export:
    """The FHIR files of one import. An Observation may point into any of them, or into a bulk export's other files."""

    paths: list[Path]

    @cached_property
    def index(self) -> dict[str, Json]:
        index: dict[str, Json] = {}
        folders = {path.parent for path in self.paths if path.suffix.lower() == ".ndjson"}
        for file in sorted({file for folder in folders for file in folder.glob("*.ndjson")} - set(self.paths)):
            if _COMPANION.search(file.name) and file.stat().st_size:
                index |= _index(_read_entries(file))
        for path in self.paths if len(self.paths) > 1 else ():
            with contextlib.suppress(InputError):  # it is reported in its own turn
                index |= _index(_read_entries(path))
        return index


def read_fhir(path: Path, known: Mapping[str, Biomarker], export: Export) -> Contents:
    entries = _read_entries(path)
    reader, contents = _Reader(known, _index(entries), export), Contents()
    observations = [resource for _, resource in entries if resource["resourceType"] == "Observation"]
    contents.skipped.extend({str(resource["resourceType"]) for _, resource in entries} - {"Observation", *_REFERRED})
    timed = []
    for number, observation in enumerate(observations, 1):
        try:
            timed += reader.records(observation, f"Observation {number}", contents.skipped)
        except InputError as error:
            contents.faults.append(str(error))
        except (AttributeError, TypeError, KeyError, ValueError, OverflowError):
            contents.faults.append(f"Observation {number}: it is not shaped as FHIR R4 prescribes")
    contents.records.extend(record for _, record in sorted(timed, key=lambda pair: pair[0]))  # the later one holds
    return contents


def _read_entries(path: Path) -> list[tuple[str | None, Json]]:
    """A file's resources, each after its full URL."""
    try:
        return [entry for resource in _load(path) for entry in _entries(resource)]
    except (AttributeError, TypeError, KeyError):
        raise InputError(f"{path}: not FHIR: each resource must be an object with a `resourceType`") from None


def _load(path: Path) -> Iterator[Any]:
    by_line = path.suffix.lower() != ".json"
    limits.check_size(path, limits.TABLE_BYTES if by_line else limits.JSON_BYTES)
    number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            while text := file.readline(limits.JSON_BYTES) if by_line else file.read():
                number += 1
                yield from _values(text, path)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text, which FHIR must be; save it with that encoding") from None
    except ValueError as error:
        line = f"line {number}: " if by_line else ""
        raise InputError(f"{path}: {line}not JSON, or cut short ({error}); export it again") from None


def _values(text: str, path: Path) -> Iterator[Any]:
    """The JSON values in a text, one after another."""
    if text.count("{") + text.count("[") > limits.DEPTH:
        depths = accumulate(1 if bracket in "[{" else -1 for bracket in _TEXT.sub("", text))
        if any(depth > limits.DEPTH for depth in depths):
            raise InputError(f"{path}: it is nested deeper than the limit of {limits.DEPTH}")
    decoder, start, position = json.JSONDecoder(), re.compile(r"\S"), 0
    while found := start.search(text, position):
        value, position = decoder.raw_decode(text, found.start())
        yield from value if isinstance(value, list) else [value]


def _entries(resource: Json, url: str | None = None) -> Iterator[tuple[str | None, Json]]:
    if resource["resourceType"] != "Bundle":
        yield url, resource
        return
    for entry in resource.get("entry") or ():
        if entry.get("resource"):
            yield from _entries(entry["resource"], entry.get("fullUrl"))


def _index(entries: list[tuple[str | None, Json]]) -> dict[str, Json]:
    """What an Observation can point to, by the references that mean it."""
    return {
        str(name): resource
        for url, resource in entries
        if resource["resourceType"] in _REFERRED
        for name in (url, f"{resource['resourceType']}/{resource.get('id')}")
    }


def _codings(concept: Json | None) -> list[Json]:
    return list((concept or {}).get("coding") or ())


def _relative(reference: str) -> str:
    return "/".join(reference.partition("/_history")[0].split("/")[-2:])


@dataclass(frozen=True)
class _Reader:
    known: Mapping[str, Biomarker]
    index: Mapping[str, Json]  # of its own file
    export: Export

    @cached_property
    def codes(self) -> dict[tuple[str, str], tuple[str, str | None]]:
        """By system and code: the biomarker, and the eye that the code implies."""
        codes: dict[tuple[str, str], tuple[str, str | None]] = {}
        for name, biomarker in self.known.items():
            for key, code in {"local": name, **biomarker.codes}.items():
                system, _, eye = key.partition("_")
                codes[system, code] = name, eye or None
        return codes

    def resolve(self, link: Json | None, observation: Json) -> Json:
        reference = (link or {}).get("reference") or ""
        contained = {f"#{resource.get('id')}": resource for resource in observation.get("contained") or ()}
        own = contained.get(reference) or self.index.get(reference) or self.index.get(_relative(reference))
        if own or not reference:
            return own or {}
        return self.export.index.get(reference) or self.export.index.get(_relative(reference), {})

    def records(self, observation: Json, where: str, skipped: list[str]) -> list[tuple[str, Record]]:
        """One per value, each after its time."""
        if observation.get("status") in _WITHDRAWN:
            return []
        period = observation.get("effectivePeriod") or {}
        time = str(
            observation.get("effectiveDateTime") or observation.get("effectiveInstant") or period.get("start") or ""
        )
        records = []
        for part in [observation, *(observation.get("component") or ())]:
            codings = _codings(part.get("code"))
            keys = [(_SYSTEMS.get(coding.get("system", ""), ""), str(coding.get("code"))) for coding in codings]
            meanings = [self.codes[key] for key in keys if key in self.codes]
            quantity = part.get("valueQuantity")
            if not meanings and quantity:
                skipped.append(" ".join(str(codings[0].get(key, "")) for key in ("system", "code")) if codings else "?")
            elif meanings and not quantity and any(key.startswith("value") for key in part):
                raise InputError(f"{where}: {meanings[0][0]} must come as a valueQuantity")
            elif meanings and quantity and quantity.get("value") is not None:
                name = meanings[0][0]
                sides = [*(side for _, side in meanings), *self.sides(observation, where)]
                eye = one_eye(sides, where) if self.known[name].ocular else None
                record = self.person(observation, where) | {"eye": eye, "date": time}
                records.append((time, record | {name: self.value(quantity, name, where)}))
        return records

    def value(self, quantity: Json, name: str, where: str) -> float:
        if quantity.get("comparator"):
            raise InputError(f"{where}: {name} is only a bound, and no value")
        stated, wanted = [str(quantity[key]) for key in ("code", "unit") if quantity.get(key)], self.known[name].unit
        factors = [units.factor(unit, wanted) for unit in stated or ["1"]]
        if not (factor := next(filter(None, factors), None)) or (not stated and factor != 1):
            given = f"is in '{stated[0]}'" if stated else "has no unit"
            raise InputError(f"{where}: {name} {given}; give it in {' or '.join(units.alternatives(wanted))}")
        return round(float(quantity["value"]) * factor, 10)

    def sides(self, observation: Json, where: str) -> Iterator[str | None]:
        """What the body site says, be it a code, words or a BodyStructure."""
        site = observation.get("bodySite") or {}
        concepts = [site]
        beside = [one for one in observation.get("extension") or () if "bodysite" in one.get("url", "").lower()]
        for extension in [*(site.get("extension") or ()), *beside]:
            structure = self.resolve(extension.get("valueReference"), observation)
            if "valueReference" in extension and not structure:
                raise InputError(f"{where}: the BodyStructure that names its eye is not among the files")
            concepts += [extension.get("valueCodeableConcept"), structure.get("location")]
            concepts += structure.get("locationQualifier") or ()
        for concept in filter(None, concepts):
            yield _SIDES_IN_WORDS.get(concept.get("text", "").lower().removesuffix(" eye"))
            yield from (SNOMED_SIDES.get(str(coding.get("code"))) for coding in _codings(concept))

    def person(self, observation: Json, where: str) -> Record:
        """The clinic's id is the Patient's record number or first identifier, and only else the resource's id."""
        subject = observation.get("subject") or {}
        patient = self.resolve(subject, observation)
        identifiers = [*(patient.get("identifier") or ()), subject.get("identifier") or {}]
        identifiers.sort(key=lambda one: all(coding.get("code") != "MR" for coding in _codings(one.get("type"))))
        reference, _, searched = (subject.get("reference") or "").partition("?identifier=")
        fallback = patient.get("id") or searched.rpartition("|")[2] or _relative(reference).removeprefix("Patient/")
        clinic_id = next((one["value"] for one in identifiers if one.get("value")), fallback)
        if not clinic_id:
            raise InputError(f"{where}: it has no subject")
        link = observation.get("device") or {}
        names = [one.get("name") for one in self.resolve(link, observation).get("deviceName") or ()]
        born = str(patient.get("birthDate") or "")
        return {
            "patient": str(clinic_id),
            "sex": str(patient.get("gender") or ""),
            "birth_date": born if len(born) >= 10 else None,
            "device": str(next(filter(None, [*names, link.get("display")]), "")),
        }
