"""One patient's examinations, from the store or from a request, with what is needed to judge them."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.clinic.followup import FollowUp
from glaucofed_clients.clinic.risks import site_models, with_vessels
from glaucofed_clients.records import Measurement
from glaucofed_clients.site import Site
from glaucofed_clients.store import Store
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.modelfolder import Model


class UnknownPatient(InputError, LookupError):
    """The store has no such patient, or no such eye of theirs."""


@dataclass(frozen=True)
class Record:
    exams: pd.DataFrame
    devices: pd.DataFrame
    clinic_id: str | None
    models: Sequence[Model]
    rules: FollowUp
    biomarkers: Mapping[str, Biomarker]
    cache: Path | None  # for what is computed from images; None where they are not to be kept

    @property
    def synthetic(self) -> bool:
        return any(model.card.synthetic for model in self.models)


def stored_record(site: Site, patient: str, task: str | None = None) -> Record:
    """`patient` is a pseudonym."""
    with site.store.transaction(write=False):
        exams, devices = site.store.exams(patient), site.store.devices(patient)
    if exams.empty:
        raise UnknownPatient("no patient with that id is stored; give the clinic's own id, with any leading zeros")
    models = site_models(site, task)
    return _record(site, exams, devices, site.store.clinic_id(patient), models, site.cache)


@contextmanager
def given_record(site: Site, visits: Sequence[Measurement], task: str | None) -> Iterator[tuple[Record, list[str]]]:
    """Visits that are not to be kept, and which of their values were set aside.

    They pass through a store of their own, so that they are checked and merged exactly as stored ones are.
    """
    known, models = site.store.biomarkers(), site_models(site, task)
    names = sorted({name for visit in visits for name in visit.values})
    for name in [name for name in names if name not in known]:
        raise InputError(f"biomarkers: '{name}' is not known; {suggest(name, known)}")
    with tempfile.TemporaryDirectory(dir=site.cache) as folder:
        store = Store(Path(folder), "")
        try:
            store.declare({name: known[name] for name in names})
            rejected = store.put_measurements(visits, site.section("reliability", Reliability))
            exams, devices = store.exams(), store.devices()
        finally:
            store.close()
        aside = [f"visit {entry.index + 1}: {entry.field}: {entry.reason}" for entry in rejected]
        if exams.empty:
            raise InputError("; ".join(["visits: there is no usable value or image", *aside]))
        yield _record(site, exams, devices, None, models, None), aside


def _record(
    site: Site,
    exams: pd.DataFrame,
    devices: pd.DataFrame,
    clinic_id: str | None,
    models: Sequence[Model],
    cache: Path | None,
) -> Record:
    exams = with_vessels(site, models, exams, cache)
    devices = devices.assign(**dict.fromkeys(exams.columns.difference(devices.columns)))
    return Record(
        exams, devices, clinic_id, models, site.section("follow_up", FollowUp), site.store.biomarkers(), cache
    )
