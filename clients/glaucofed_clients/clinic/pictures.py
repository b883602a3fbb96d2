"""An eye's pictures: its photos with their overlays, and its decision graph."""

import io
from pathlib import Path

import numpy as np
from markupsafe import Markup
from PIL import Image

from glaucofed_clients.clinic.facts import EyeFacts
from glaucofed_clients.clinic.record import Record, UnknownPatient
from glaucofed_clients.images import decode_image
from glaucofed_clients.nodes.relations.eye import eye_graph
from glaucofed_clients.nodes.vessel.segment import site_segmenter, vessel_map
from glaucofed_clients.site import Site
from glaucofed_common.graph import RELATIONS
from glaucofed_common.graph_svg import draw

SIZE = 768  # pixels along the longer side
VESSEL_COLOUR = (0, 255, 255)


def decision_graph(record: Record, eye: EyeFacts) -> Markup | None:
    for model, risk in zip(record.models, eye.risks, strict=True):
        if RELATIONS in model.card.details and risk.value is not None:
            row = record.exams.index[record.exams["exam"] == risk.exam][0]
            return Markup(draw(eye_graph(model, record.exams, row)))
    return None


def views(record: Record, eye: EyeFacts) -> dict[int, dict[str, str]]:
    """By examination, the views that `picture` can draw, with their captions."""
    found: dict[int, dict[str, str]] = {}
    for visit in eye.visits:
        if visit.photo:
            found[visit.exam] = {"photo": "Photo", "photo-vessels": "Vessels"}
        if visit.angiogram:
            found.setdefault(visit.exam, {}).update({"angiogram": "Angiogram", "angiogram-vessels": "Vessels"})
    return found


def picture(site: Site, patient: str, exam: int, view: str) -> bytes:
    """One view, as JPEG."""
    exams = site.store.exams(patient)
    kind, _, overlay = view.partition("-")
    paths = exams.loc[exams["exam"] == exam, kind].dropna() if kind in ("photo", "angiogram") else []
    if not len(paths) or overlay not in ("", "vessels"):
        raise UnknownPatient("no such picture is stored")
    image = decode_image(Path(paths.iloc[0]), at_least=SIZE)
    image.thumbnail((SIZE, SIZE))
    if overlay == "vessels":
        mask = vessel_map(np.asarray(image), site_segmenter(site), kind) > 0.5
        image = Image.fromarray(
            np.where(mask[..., None], VESSEL_COLOUR, np.asarray(image.convert("RGB")) * 0.7).astype(np.uint8)
        )
    content = io.BytesIO()
    image.save(content, "JPEG", quality=90)
    return content.getvalue()
