"""Synthetic biomarkers: what a hospital's instruments would measure in eyes of known damage."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from glaucofed.synthetic.course import Hospital, blend, stream, trait
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.messages import Array


@dataclass(frozen=True)
class Link:
    """Two biomarkers of different categories that share variation which neither damage nor a category explains."""

    source: str
    target: str
    correlation: float


LINKS = (
    Link("corneal_thickness", "iop", 0.75),
    Link("axial_length", "choroidal_thickness", -0.85),
    Link("heart_rate", "octa_macular_density", 0.85),
    Link("disc_area", "rnfl_nasal", 0.85),
    Link("rnfl_temporal", "macular_thickness", 0.85),
    Link("cup_volume", "gcc_flv", 0.9),
)

# Biomarkers that are arithmetic, as expressions for `DataFrame.eval`.
DEFINITIONS = {
    "rnfl_average": "(rnfl_superior + rnfl_inferior + rnfl_nasal + rnfl_temporal) / 4",
    "rnfl_asymmetry": "rnfl_superior - rnfl_inferior",
    "gcc_average": "(gcc_superior + gcc_inferior) / 2",
    "gcc_asymmetry": "gcc_superior - gcc_inferior",
    "gcipl_average": "(gcipl_superior + gcipl_inferior) / 2",
    "rim_area": "disc_area * (1 - cup_disc_area)",
}

# Per biomarker: its correlation with the damage, and that of the rest with its category's common factor.
LOADINGS = {
    "iop": (0.5, 0),
    "systolic_pressure": (0, 0.85),
    "diastolic_pressure": (0, 0.85),
    "heart_rate": (0, 0),
    "corneal_thickness": (0, 0),
    "axial_length": (0, 0),
    "field_md": (-0.65, -0.9),
    "field_psd": (0.6, 0.8),
    "field_vfi": (-0.62, -0.9),
    "field_ght": (0.55, 0.7),
    "field_mean_sensitivity": (-0.62, -0.9),
    "fixation_losses": (0, 0.4),
    "false_positives": (0, 0.4),
    "false_negatives": (0, 0.4),
    "rnfl_superior": (-0.72, 0.7),
    "rnfl_inferior": (-0.76, 0.7),
    "rnfl_nasal": (-0.35, 0.2),
    "rnfl_temporal": (-0.35, 0.2),
    "cup_disc_area": (0.66, 0.92),
    "cup_disc_vertical": (0.68, 0.88),
    "cup_disc_horizontal": (0.58, 0.85),
    "minimum_rim_width": (-0.68, -0.7),
    "disc_area": (0, 0),
    "cup_volume": (0.45, 0.25),
    "gcc_superior": (-0.64, -0.75),
    "gcc_inferior": (-0.68, -0.75),
    "gcipl_superior": (-0.62, -0.75),
    "gcipl_inferior": (-0.66, -0.75),
    "gcc_flv": (0.45, 0.25),
    "gcc_glv": (0.65, 0.8),
    "macular_thickness": (-0.25, 0),
    "choroidal_thickness": (-0.1, 0),
    "octa_small_vessel_density": (-0.6, 0.9),
    "octa_all_vessel_density": (-0.6, 0.9),
    "octa_peripapillary_density": (-0.62, 0.7),
    "octa_macular_density": (-0.35, 0.2),
}
BIOMARKERS = tuple(name for name in CATALOGUE if name == "age" or name in LOADINGS or name in DEFINITIONS)
RETEST = 0.96  # correlation of one measurement with what is lasting in the eye
USUAL_HIGH = {
    "field_md": 3,
    "field_mean_sensitivity": 34,
    "fixation_losses": 30,  # with the next two, low enough that every field is reliable
    "false_positives": 18,
    "false_negatives": 18,
}
WHOLE_NUMBERS = ("systolic_pressure", "diastolic_pressure", "heart_rate", "corneal_thickness", "field_ght")


def measure(damage: Array, seed: int, hospital: Hospital) -> pd.DataFrame:
    """Every biomarker but age, in the catalogue's units, for `damage` of shape (patients, eyes, visits)."""
    own = {name: _variation(damage.shape, seed, hospital, name, CATALOGUE[name].category) for name in LOADINGS}
    for link in LINKS:
        own[link.target] = blend(own[link.source], own[link.target], link.correlation)
    values = {}
    for name, (with_damage, with_category) in LOADINGS.items():
        category = CATALOGUE[name].category
        common = _variation(damage.shape, seed, hospital, f"category {category}", category)
        values[name] = _in_range(name, blend(damage, blend(common, own[name], with_category), with_damage)).ravel()

    table = pd.DataFrame(values)
    table[[name for name in table if name.startswith("rnfl_")]] *= hospital.rnfl_factor
    table["iop"] += hospital.iop_offset
    table["diastolic_pressure"] = np.minimum(table.diastolic_pressure, table.systolic_pressure - 15)
    table["octa_all_vessel_density"] = np.maximum(table.octa_all_vessel_density, table.octa_small_vessel_density + 1)
    for name in LOADINGS:
        table[name] = (
            table[name].clip(CATALOGUE[name].low, CATALOGUE[name].high).round(0 if name in WHOLE_NUMBERS else 2)
        )
    return table.assign(**{name: table.eval(formula).round(6) for name, formula in DEFINITIONS.items()})


def _variation(shape: tuple[int, ...], seed: int, hospital: Hospital, purpose: str, category: str) -> Array:
    """A standard normal that mostly lasts over visits. A systemic one is the same in both eyes."""
    patients, eyes, visits = shape
    eyes = 1 if category == "systemic" else eyes
    rng = stream(seed, hospital.name, purpose)
    return blend(trait(rng, patients, eyes), rng.normal(size=(patients, eyes, visits)), RETEST)


def _in_range(name: str, score: Array) -> Array:
    """Standard scores as values around the catalogue's typical one, bent so that they never reach a limit."""
    entry = CATALOGUE[name]
    low, high, typical, spread = np.array([entry.low, USUAL_HIGH.get(name, entry.high), entry.typical, entry.spread])
    place = (typical - low) / (high - low)
    slope = min(0.85 * spread / ((high - low) * place * (1 - place)), 0.9)
    return np.asarray(low + (high - low) * expit(logit(place) + slope * score))
