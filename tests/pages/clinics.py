"""A site whose eyes each have one thing to show."""

from datetime import date, timedelta

import pandas as pd

from glaucofed_clients.clinic.facts import eye_facts
from glaucofed_clients.clinic.record import stored_record
from tests.sites import make_site
from tests.tabular.builders import small_mlp

WOBBLE = (0.2, -0.3, 0.1, 0.3, -0.2, 0.0, -0.1, 0.2)
MARKUP = '<img src="x">&=1'


def visits(patient, eye="right", *, months_ago=1, devices=("Cirrus",) * 8, **columns):
    """Eight half-yearly visits. A column is a list of values, or a pair of the first value and the rate a year."""
    last = date.today() - timedelta(days=30 * months_ago)
    days = [last - timedelta(days=183 * back) for back in range(7, -1, -1)]
    for name, given in ({"field_md": (-2, 0), "rnfl_average": (92, 0), "iop": (15, 0)} | columns).items():
        line = [round(given[0] + given[1] * place / 2 + wobble, 2) for place, wobble in enumerate(WOBBLE)]
        columns[name] = given if isinstance(given, list) else line
    return pd.DataFrame({"patient": patient, "eye": eye, "date": days, "device": devices, **columns})


def clinic_site(folder, model=True):
    eyes = [
        visits("fast", field_md=(-4, -2), rnfl_average=(80, -3)),
        visits("fast", "left"),
        visits("slow", field_md=(-3, -0.6)),
        visits("pressure", iop=[15, 16, 15, 17, 31, 18, 22, 26]),
        visits("away", months_ago=20),
        visits(
            "switched", devices=["Spectralis"] * 4 + ["Cirrus"] * 4, rnfl_average=[101, 102, 101, 102, 90, 89, 90, 91]
        ),
        visits(MARKUP, devices=[MARKUP] * 8),
        pd.DataFrame({"patient": ["cornea"], "eye": "left", "date": date.today(), "corneal_thickness": 540}),
    ]
    site = make_site(folder, "north", pd.concat(eyes))
    if model:
        site.models.publish(small_mlp())
    return site


def facts(site, patient, side="right"):
    (eye,) = eye_facts(stored_record(site, site.store.pseudonym(patient)), side)
    return eye


def eye_link(clinic, site, patient, side="right"):
    return f"{clinic.url}/eyes/{site.store.pseudonym(patient)}/{side}?token={clinic.token}"
