"""Risks as FHIR R4 RiskAssessment resources."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from glaucofed_clients.clinic import followup, wording
from glaucofed_clients.clinic.record import stored_record
from glaucofed_clients.clinic.risks import site_models
from glaucofed_clients.clinic.worklist import eye_rows
from glaucofed_clients.site import Site
from glaucofed_common.modelfolder import Model

Json = dict[str, Any]

LOCAL = "urn:glaucofed"  # codes and identifiers under this prefix are this software's own
BODY_SITE = "http://hl7.org/fhir/StructureDefinition/bodySite"
SNOMED = "http://snomed.info/sct"
SIDES = {"right": "24028007", "left": "7771000"}
# How each export starts.
OPENING = f'{{"resourceType": "Bundle", "meta": {{"source": "{LOCAL}"}}, "type": "collection"'
CAUTION = "Research software, not a medical device."


def bundle(entries: Sequence[str]) -> str:
    """A collection, as JSON."""
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    listed = f', "entry": [{", ".join(entries)}]' if entries else ""
    return f'{OPENING}, "timestamp": "{now}"{listed}}}'


def risk_entries(site: Site, patient: str | None = None, task: str | None = None) -> Iterator[str]:
    """A RiskAssessment per eye, for all patients or for one pseudonym. Each is JSON at once, to spare memory."""
    if patient is not None:
        stored_record(site, patient, task)
    models = site_models(site, task)
    eyes = eye_rows(site, None if patient is None else [patient], models, np.inf)
    raised = followup.alerts(eyes, site.section("follow_up", followup.FollowUp), date.today())
    methods = {model.card.task.name: _method(model) for model in models}
    synthetic = {model.card.task.name for model in models if model.card.synthetic}
    clinic_ids = site.store.clinic_ids(eyes["patient"].tolist())
    for eye, clinic_id, flags in zip(eyes.itertuples(), clinic_ids, raised.to_numpy(), strict=True):
        notes = [f"Alert: {kind.title}." for kind, flag in zip(followup.ALERTS.values(), flags, strict=True) if flag]
        notes += [wording.SYNTHETIC] if eye.task in synthetic else []
        resource = _assessment(site, eye, clinic_id, methods.get(eye.task), notes)
        yield json.dumps({"fullUrl": f"urn:uuid:{resource['id']}", "resource": resource}, allow_nan=False)


def _method(model: Model) -> Json:
    task = model.card.task
    coding = {"system": f"{LOCAL}:task", "code": task.name, "version": model.hash}
    return {"coding": [coding], "text": f"glaucofed {task.model} model '{task.name}'"}


def _assessment(site: Site, eye: Any, clinic_id: str | None, method: Json | None, notes: list[str]) -> Json:
    system = f"{LOCAL}:{site.name}:{'patient' if clinic_id else 'pseudonym'}"
    subject = {"type": "Patient", "identifier": {"system": system, "value": clinic_id or eye.patient}}
    # The id is the same in every export of one examination and task, so that a receiver can update it in place.
    digest = hashlib.sha256(f"{eye.patient} {eye.side} {eye.exam} {eye.task}".encode()).digest()
    resource = {"resourceType": "RiskAssessment", "id": str(uuid.UUID(bytes=digest[:16], version=4))}
    if eye.side in SIDES:
        side = {"coding": [{"system": SNOMED, "code": SIDES[eye.side]}], "text": eye.side}
        structure = {"location": {"text": "Eye"}, "locationQualifier": [side], "patient": subject}
        resource |= _given(
            contained=[{"resourceType": "BodyStructure", "id": "eye", **structure}],
            extension=[{"url": BODY_SITE, "valueReference": {"reference": "#eye"}}],
        )
    assessed = pd.notna(eye.risk)
    if eye.note:
        notes = [f"{'Note' if assessed else 'Cannot assess'}: {eye.note}.", *notes]
    return resource | _given(
        status="final" if assessed else "cancelled",
        method=method,
        subject=subject,
        occurrenceDateTime=eye.date.date().isoformat() if pd.notna(eye.date) else None,
        prediction=[_prediction(eye)] if assessed else None,
        note=[{"text": text} for text in (*notes, CAUTION)],
    )


def _prediction(eye: Any) -> Json:
    place = "at or above" if eye.risk >= eye.threshold else "below"
    return {
        "outcome": {
            "coding": [{"system": f"{LOCAL}:outcome", "code": "glaucoma"}],
            "text": f"Glaucoma, {wording.eye_name(eye.side).lower()}",
        },
        "probabilityDecimal": round(100 * eye.risk, 6),  # R4 defines it as a percentage
        "rationale": f"{wording.percent(eye.risk)}, {place} the model's threshold of {wording.percent(eye.threshold)}.",
    }


def _given(**elements: Any) -> Json:
    """FHIR allows neither null nor an empty list."""
    return {name: value for name, value in elements.items() if value}
