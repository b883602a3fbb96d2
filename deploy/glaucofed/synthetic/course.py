"""The hidden truth of a synthetic cohort: each eye's damage over its visits, and what each kind of data sees of it."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from glaucofed_common.errors import InputError, suggest
from glaucofed_common.messages import Array

# Each kind of data sees the damage through noise of its own, with this correlation. So each adds to the others.
FIDELITY = {"table": 0.88, "photo": 0.78, "vessels": 0.72}
LAST_VISIT = np.datetime64("2024-12-31")


@dataclass(frozen=True)
class Hospital:
    name: str
    prevalence: float = 0.4  # share of eyes with glaucoma, midway through their visits
    age: float = 62  # mean years at the first visit
    device: str = "synthetic-oct"
    rnfl_factor: float = 1.0  # OCT devices disagree on the same eye
    iop_offset: float = 0.0  # mmHg
    camera: str = "warm"


HOSPITALS = {
    hospital.name: hospital
    for hospital in (
        Hospital("north", 0.40, 62, "synthetic-oct-a", 1.00, 0.0, "warm"),
        Hospital("south", 0.50, 66, "synthetic-oct-b", 1.07, 1.0, "pale"),
        Hospital("east", 0.32, 57, "synthetic-oct-c", 1.12, -0.8, "dark"),
        Hospital("west", 0.45, 60, "synthetic-oct-d", 0.96, 0.5, "wide"),
    )
}


def find_hospital(hospital: Hospital | str) -> Hospital:
    if isinstance(hospital, Hospital):
        return hospital
    if hospital not in HOSPITALS:
        raise InputError(f"hospital: '{hospital}' is not known; {suggest(hospital, HOSPITALS)}")
    return HOSPITALS[hospital]


def stream(seed: int, *names: str) -> np.random.Generator:
    """Randomness of its own for each purpose, so that adding a biomarker changes no other."""
    return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in names)])


def blend(shared: Array, own: Array, correlation: float) -> Array:
    """Of two independent standard normals, a third that has this correlation with `shared`."""
    return np.asarray(correlation * shared + np.sqrt(1 - correlation**2) * own)


def trait(rng: np.random.Generator, patients: int, eyes: int, between_eyes: float = 0.5) -> Array:
    """A standard normal per eye, (patients, eyes, 1), with this correlation between a patient's eyes."""
    return blend(rng.normal(size=(patients, 1, 1)), rng.normal(size=(patients, eyes, 1)), between_eyes**0.5)


def truth(
    patients: int, seed: int = 0, *, hospital: Hospital | str = "north", visits: int = 1, eyes: int = 2
) -> pd.DataFrame:
    """The truth behind `cohort` with the same arguments, row for row: by patient, then eye, then visit.

    Beside patient, eye, date, sex, age and the three labels it holds `damage`, which decides the labels, and
    `table_damage`, `cup` and `vessel_loss`, from which the biomarkers are computed and the pictures drawn.
    """
    if patients < 1 or visits < 1 or eyes not in (1, 2):
        raise InputError("a cohort needs at least one patient and one visit, and one or two eyes")
    hospital = find_hospital(hospital)
    rng = stream(seed, hospital.name)
    gaps = rng.integers(150, 450, (patients, 1, visits))
    days = gaps.cumsum(axis=2) - gaps[..., :1]
    years = days / 365.25
    older = rng.normal(size=(patients, 1, 1)).clip(-3, 3)

    start = blend(older, trait(rng, patients, eyes), 0.2)
    yearly = rng.gamma(2, 0.05, (patients, eyes, 1))
    worsening = yearly * (years - years.mean(axis=2, keepdims=True))
    damage = start + worsening
    seen = {kind: blend(start, trait(rng, patients, eyes), r) + worsening for kind, r in FIDELITY.items()}
    onset = ndtri(1 - hospital.prevalence)

    first_visit = LAST_VISIT - days[..., -1:] - rng.integers(0, 700, (patients, 1, 1))
    columns = {
        "patient": np.array([f"{hospital.name}-{seed}-{n:05d}" for n in range(patients)]).reshape(-1, 1, 1),
        "eye": np.array(["right", "left"][:eyes]).reshape(1, -1, 1),
        "date": np.datetime_as_string(first_visit + days),
        "sex": rng.choice(["female", "male"], (patients, 1, 1)),
        "age": np.floor(hospital.age + 10 * older + years).clip(18, 110),
        "label": (damage > onset).astype(int),
        "label_disc": (damage + 0.25 * trait(rng, patients, eyes) > onset - 0.1).astype(int),
        "label_field": (damage + 0.35 * trait(rng, patients, eyes) > onset + 0.25).astype(int),
        "damage": damage,
        "table_damage": seen["table"],
        "cup": 0.1 + 0.85 * expit(0.9 * seen["photo"]),
        "vessel_loss": expit(1.2 * seen["vessels"]),
    }
    return pd.DataFrame({name: np.broadcast_to(values, damage.shape).ravel() for name, values in columns.items()})
