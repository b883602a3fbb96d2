"""The clinic page: the list of eyes, one page per eye, and the devices."""

from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from typing import Annotated, Literal
from urllib.parse import parse_qsl

import pandas as pd
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from glaucofed_clients.clinic import followup, pictures, wording
from glaucofed_clients.clinic.answers import answer
from glaucofed_clients.clinic.facts import eye_facts
from glaucofed_clients.clinic.plots import trend_charts, trend_table
from glaucofed_clients.clinic.record import stored_record
from glaucofed_clients.clinic.risks import site_models
from glaucofed_clients.clinic.understanding import understand
from glaucofed_clients.clinic.worklist import PENDING, Worklist, by_urgency
from glaucofed_clients.edge import overview
from glaucofed_clients.site import Site
from glaucofed_common.config import Strict, parse
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.settings.unet import ImageKind
from glaucofed_common.web.pages import render
from glaucofed_common.web.serving import new_app

ROWS = 50
QUARANTINED = 100
Side = Literal["right", "left", "unknown"]


class LabelForm(Strict):
    exam: int | Literal["all"]
    label: Literal["1", "0", "withdraw"]


async def _label_form(request: Request) -> LabelForm:
    return parse(LabelForm, dict(parse_qsl((await request.body()).decode(errors="replace"))), "the form")


@dataclass(frozen=True)
class ClinicPage:
    site: Site
    worklist: Worklist

    def app(self) -> FastAPI:
        app = new_app()
        app.get("/")(self.eyes)
        app.get("/devices")(self.devices)
        app.get("/eyes/{patient}/{side}")(self.eye)
        app.post("/eyes/{patient}/{side}/label")(self.label)
        app.get("/pictures/{patient}/{exam}/{kind}/{view}")(self.picture)
        return app

    def _show(self, template: str, **values: object) -> HTMLResponse:
        return HTMLResponse(render(__package__, template, site=self.site, say=wording, kinds=followup.ALERTS, **values))

    def eyes(self, alert: str = "", patient: str = "", page: Annotated[int, Query(ge=1)] = 1) -> HTMLResponse:
        if alert and alert not in followup.ALERTS:
            raise InputError(f"'{alert}' is not an alert; {suggest(alert, followup.ALERTS)}")
        eyes, current = self.worklist.eyes()
        raised = followup.alerts(eyes, self.site.section("follow_up", followup.FollowUp), date.today())
        order = by_urgency(eyes, raised)
        if alert:
            order = order[raised[alert].to_numpy()[order]]
        if patient.strip():
            order = order[eyes["patient"].isin([self.site.store.pseudonym(patient), patient]).to_numpy()[order]]
        pages = max(1, -(-len(order) // ROWS))
        page = min(page, pages)
        shown = order[(page - 1) * ROWS : page * ROWS]
        listed = eyes.iloc[shown]
        rows = listed.assign(
            name=pd.Series(self.site.store.clinic_ids(listed["patient"].tolist()), listed.index, dtype=object),
            alerts=[[name for name in raised if flags[name]] for flags in raised.iloc[shown].to_dict("records")],
        )
        return self._show(
            "eyes.html",
            rows=rows.to_dict("records"),
            total=len(eyes),
            found=len(order),
            counts=raised.sum().to_dict(),
            current=current,
            pending=PENDING,
            models=site_models(self.site),
            alert=alert,
            patient=patient,
            page=page,
            pages=pages,
        )

    def eye(self, patient: str, side: Side, question: str = "", saved: bool = False) -> HTMLResponse:
        self._exams(patient, side)
        record = stored_record(self.site, patient)
        (eye,) = eye_facts(record, side)
        return self._show(
            "eye.html",
            eye=eye,
            sides=record.exams["eye"].fillna(followup.UNKNOWN).unique(),
            charts=trend_charts(eye),
            trend_table=trend_table(eye),
            graph=pictures.decision_graph(record, eye),
            views=pictures.views(record, eye),
            question=question,
            answer=answer(understand(question, eye.biomarkers), eye) if question.strip() else None,
            saved=saved,
        )

    def label(self, patient: str, side: Side, form: Annotated[LabelForm, Depends(_label_form)]) -> RedirectResponse:
        exams = self._exams(patient, side)
        if form.exam != "all" and form.exam not in exams:
            raise InputError("that examination is not one of this eye's; open the eye's page again")
        value = None if form.label == "withdraw" else int(form.label)
        self.site.store.set_label(exams if form.exam == "all" else form.exam, value)
        return RedirectResponse(f"/eyes/{patient}/{side}?saved=1#visits", HTTPStatus.SEE_OTHER)

    def picture(self, patient: str, exam: int, kind: ImageKind, view: pictures.View) -> Response:
        return Response(pictures.picture(self.site, patient, exam, kind, view), media_type="image/png")

    def devices(self) -> HTMLResponse:
        quarantine = overview.quarantine(self.site, QUARANTINED)
        return self._show("devices.html", devices=overview.devices(self.site), quarantine=quarantine, most=QUARANTINED)

    def _exams(self, patient: str, side: str) -> list[int]:
        exams = self.site.store.exams(patient)
        found: list[int] = exams.loc[exams["eye"].fillna(followup.UNKNOWN) == side, "exam"].tolist()
        if not found:
            raise HTTPException(HTTPStatus.NOT_FOUND, "No such eye is stored. The patient may have been erased.")
        return found
