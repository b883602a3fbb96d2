"""The list of all eyes. A thread keeps it up to date, so that opening it never waits for the whole store."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from glaucofed_clients.assess import assess
from glaucofed_clients.clinic import followup
from glaucofed_clients.clinic.risks import NO_MODEL, leading_risks, read_images, site_models, unassessed, with_vessels
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure
from glaucofed_common.modelfolder import Model
from glaucofed_common.settings.unet import IMAGE_KINDS

log = logging.getLogger(__name__)

PENDING = "the risk is being computed"
POLL_S, RETRY_S = 0.25, 30
# How many patients are scored at a time: in the background, and while a request waits.
BATCH, BATCH_WITH_IMAGES = 4000, 10
AT_ONCE, IMAGES_AT_ONCE = 300, 4


@dataclass(frozen=True)
class Snapshot:
    eyes: pd.DataFrame  # rows of `followup.summarise`, with the count of `images`
    revision: int
    models: Sequence[Model]

    @cached_property
    def pending(self) -> pd.DataFrame:
        return self.eyes.loc[self.eyes["note"] == PENDING, ["patient", "images"]]


def eye_rows(site: Site, patients: Sequence[str] | None, models: Sequence[Model], most_images: float) -> pd.DataFrame:
    """The eyes of some or all patients. Risks are left pending if that many images would have to be read."""
    with site.store.transaction(write=False):
        exams, devices = site.store.exams(patients), site.store.devices(patients)
    arranged = followup.arrange(exams)
    images = exams[list(IMAGE_KINDS)].notna().sum(axis=1)
    if read_images(models) and images.sum() > most_images:
        risks = unassessed(exams, PENDING)
    else:
        risks = leading_risks(models, with_vessels(site, models, exams, site.cache), site.cache)
    eyes = followup.summarise(arranged, followup.courses(arranged, devices), risks)
    return eyes.assign(images=images.groupby(arranged["owner"]).sum())


def by_urgency(eyes: pd.DataFrame, raised: pd.DataFrame) -> np.ndarray:
    """Positions, most urgent first: by alerts in their order, then by risk."""
    weight = raised.to_numpy() @ 2.0 ** np.arange(raised.shape[1], 0, -1)
    return np.argsort(-(weight + eyes["risk"].fillna(0).to_numpy(float)), kind="stable")


def _merged(eyes: pd.DataFrame, patients: Sequence[str], rows: pd.DataFrame) -> pd.DataFrame:
    kept = eyes[~eyes["patient"].isin(patients)]
    return pd.concat([part for part in (kept, rows) if len(part)] or [kept], ignore_index=True)


def _without_risks(eyes: pd.DataFrame, note: str) -> pd.DataFrame:
    return eyes.assign(**unassessed(eyes, note))


class Worklist:
    def __init__(self, site: Site) -> None:
        self.site = site
        revision = site.store.revision()
        self._snapshot = Snapshot(eye_rows(site, None, (), 0), revision, ())

    def eyes(self) -> tuple[pd.DataFrame, bool]:
        """Every eye, and whether the rows are complete and current. The latest few changes are worked in at once."""
        snapshot = self._for_models(self._snapshot)
        eyes, changed = snapshot.eyes, self._changed(snapshot)
        if changed is None or len(changed) > AT_ONCE:
            return eyes, False
        if changed:
            eyes = _merged(eyes, changed, eye_rows(self.site, changed, snapshot.models, IMAGES_AT_ONCE))
        return eyes, not (eyes["note"] == PENDING).any()

    def step(self) -> bool:
        """Take in the store's changes, and score one batch. Gives whether any eye is left to score."""
        snapshot, revision = self._for_models(self._snapshot), self.site.store.revision()
        if revision != snapshot.revision:
            changed = self._changed(snapshot)
            rows = _without_risks(eye_rows(self.site, changed, (), 0), PENDING if snapshot.models else NO_MODEL)
            eyes = rows if changed is None else _merged(snapshot.eyes, changed, rows)
            snapshot = Snapshot(eyes, revision, snapshot.models)
            if changed is None or len(changed) > AT_ONCE:  # requests work fewer in themselves, with their risks
                self._snapshot = snapshot
        if len(snapshot.pending):
            images = snapshot.pending.iloc[::-1].groupby("patient", sort=False)["images"].sum()  # newest first
            slow = (images > 0) & read_images(snapshot.models)
            batch = [*images.index[~slow][:BATCH], *images.index[slow][:BATCH_WITH_IMAGES]]
            snapshot = replace(snapshot, eyes=_merged(snapshot.eyes, batch, self._scored(batch, snapshot.models)))
        self._snapshot = snapshot
        return len(snapshot.pending) > 0

    def _changed(self, snapshot: Snapshot) -> Sequence[str] | None:
        return [] if snapshot.revision == self.site.store.revision() else self.site.store.changed(snapshot.revision)

    def _for_models(self, snapshot: Snapshot) -> Snapshot:
        """A risk from a model that is no longer in use is never shown."""
        models = site_models(self.site)
        if list(map(id, models)) == list(map(id, snapshot.models)):
            return snapshot
        return Snapshot(_without_risks(snapshot.eyes, PENDING if models else NO_MODEL), snapshot.revision, models)

    def _scored(self, patients: Sequence[str], models: Sequence[Model]) -> pd.DataFrame:
        try:
            self._warm(patients[-BATCH_WITH_IMAGES:], models)
            return eye_rows(self.site, patients, models, np.inf)
        except Exception as error:  # one bad batch must not hold up the rest
            log.exception("the list of eyes could not be scored")
            note = str(error) if isinstance(error, Failure) else "the model failed; see the site's log"
            return _without_risks(eye_rows(self.site, patients, (), 0), note)

    def _warm(self, patients: Sequence[str], models: Sequence[Model]) -> None:
        """An eye's page asks every model. It opens quickly once they are built, and its photos are encoded."""
        exams = self.site.store.exams(patients)
        for model in models:
            assess(model, exams, self.site.cache)

    def _follow(self, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            try:
                start = time.monotonic()
                # A steady stream of readings must not keep this thread busy.
                pause = 0.0 if self.step() else min(POLL_S + 4 * (time.monotonic() - start), 3)
            except Exception:  # such as a store that is locked; it is tried again
                log.exception("the list of eyes could not be brought up to date")
                pause = RETRY_S

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=(stop,), name="worklist", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
