"""An eye's pictures: its photos with their overlays, and its decision graph."""

import io
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from markupsafe import Markup
from PIL import Image

from glaucofed_clients.clinic.eye import EyeFacts
from glaucofed_clients.clinic.record import Record, UnknownPatient
from glaucofed_clients.clinic.risks import site_models
from glaucofed_clients.images import decode_image
from glaucofed_clients.nodes.relations.eye import eye_graph
from glaucofed_clients.site import Site
from glaucofed_common.graph import RELATIONS
from glaucofed_common.graph_svg import draw
from glaucofed_common.modelfolder import Model
from glaucofed_common.settings.unet import ImageKind

if TYPE_CHECKING:
    from glaucofed_clients.nodes.imaging.attention import Overlays

View = Literal["plain", "vessels", "early", "late"]

SIZE = 768  # pixels along the longer side
VESSEL_COLOUR = (0, 255, 255)
_OVERLAYING = threading.Lock()  # a browser asks for many overlays at once, and each takes a core


def decision_graph(record: Record, eye: EyeFacts) -> Markup | None:
    for model, risk in zip(record.models, eye.risks, strict=True):
        if RELATIONS in model.card.details and risk.value is not None:
            row = record.exams.index[record.exams["exam"] == risk.exam][0]
            return Markup(draw(eye_graph(model, record.exams, row)))
    return None


def views(record: Record, eye: EyeFacts) -> dict[int, dict[str, str]]:
    """By examination, what `picture` can draw, as "KIND/VIEW" with a caption."""
    model = _photo_model(record.models)
    found = {}
    for visit in eye.visits:
        shown: dict[str, str] = {}
        if visit.photo:
            shown |= {"photo/plain": "Photo", "photo/vessels": "Vessels"}
        if model and model.card.task.name in visit.assessed_by:
            shown |= {"photo/early": "Grad-CAM, early layer", "photo/late": "Grad-CAM, late layers"}
        if visit.angiogram:
            shown |= {"angiogram/plain": "Angiogram", "angiogram/vessels": "Its vessels"}
        if shown:
            found[visit.exam] = shown
    return found


def picture(site: Site, patient: str, exam: int, kind: ImageKind, view: View) -> bytes:
    """One view, as PNG."""
    exams = site.store.exams(patient)
    paths = exams.loc[exams["exam"] == exam, kind].dropna()
    if paths.empty:
        raise UnknownPatient("no such picture is stored")
    if view in ("early", "late"):
        with _OVERLAYING:
            drawn = _grad_cam(site, patient, exam, (site.store.revision(), *map(id, site_models(site))))
        return drawn.early if view == "early" else drawn.late
    image = decode_image(Path(paths.iloc[0]), at_least=SIZE)
    image.thumbnail((SIZE, SIZE))
    if view == "vessels":
        from glaucofed_clients.nodes.vessel.segment import site_segmenter, vessel_map  # scikit-image is slow to import

        with _OVERLAYING:
            vessels = vessel_map(np.asarray(image), site_segmenter(site), kind) > 0.5
        image = image.convert("RGB").point(lambda level: level * 0.7)
        image.paste(VESSEL_COLOUR, mask=Image.fromarray(vessels))
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return content.getvalue()


def _photo_model(models: Sequence[Model]) -> Model | None:
    return next((model for model in models if model.card.task.node == "imaging"), None)


@lru_cache(maxsize=16)
def _grad_cam(site: Site, patient: str, exam: int, _state: tuple[int, ...]) -> "Overlays":
    from glaucofed_clients.nodes.imaging.attention import overlays  # torch is slow to import

    model = _photo_model(site_models(site))
    if model is None:
        raise UnknownPatient("this site has no photo model, so there is no Grad-CAM")
    return overlays(model, site.store.exams(patient), exam, site.cache)
