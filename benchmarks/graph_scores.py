"""How many planted links the consortium's graph recovers, and how many of its links are false. Synthetic data.

    python -m benchmarks graph_scores [FIRST_SEED [SEEDS [PATIENTS_PER_SITE]]]

Seeds below 100 were used in development.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from glaucofed.simulation.runner import run_sites
from glaucofed_common.catalogue import CATALOGUE
from tests.sites import make_run, make_site

CORRELATIONS = (0.6, -0.6, 0.6, 0.7, -0.8)
MOVED_BY_DISEASE = (
    *("iop", "field_md", "field_psd", "rnfl_superior", "rnfl_inferior", "gcc_superior", "gcc_inferior", "gcc_flv"),
    *("gcc_glv", "cup_disc_area", "cup_disc_vertical", "cup_disc_horizontal", "cup_volume"),
)
UNMOVED = ("disc_area", "corneal_thickness", "axial_length", "heart_rate")
ARITHMETIC = {
    "rnfl_average": "(rnfl_superior + rnfl_inferior) / 2",
    "gcc_asymmetry": "gcc_superior - gcc_inferior",
    "rim_area": "disc_area * (1 - cup_disc_area)",
}
LACKING = ((), ("field_md", "field_psd"), ("gcc_flv", "gcc_glv", "axial_length"))  # at each site


def run(first_seed="100", seeds="10", patients="200") -> dict:
    counts = []
    for seed in range(int(first_seed), int(first_seed) + int(seeds)):
        links = plant(seed)
        with tempfile.TemporaryDirectory() as folder:
            graph = federated_graph(Path(folder), links, seed, int(patients))
        counts.append(compare(graph, links))
        print(seed, counts[-1], flush=True)
    total = {key: sum(count[key] for count in counts) for key in counts[0]}
    return {
        **total,
        "recovered_share": round(total["recovered"] / total["planted"], 3),
        "false_share": round(total["false"] / max(total["recovered"] + total["false"], 1), 3),
    }


def plant(seed):
    """(source, target, correlation) for random pairs that share no biomarker and no definition."""
    rng = np.random.default_rng(seed)
    while True:
        names = rng.permutation([*MOVED_BY_DISEASE, *UNMOVED]).tolist()
        links = list(zip(names[::2], names[1::2], CORRELATIONS, strict=False))
        if not any(a in formula and b in formula for a, b, _ in links for formula in ARITHMETIC.values()):
            return links


def planted_cohort(links, patients, rng):
    """Two eyes per patient. Biomarkers also share the disease, and a factor of their category: those are no links."""
    eyes = 2 * patients
    label = (rng.random(patients) < 0.45).repeat(2)
    factors = {category: rng.normal(size=eyes) for category in sorted({b.category for b in CATALOGUE.values()})}
    z = {}
    for name in (*MOVED_BY_DISEASE, *UNMOVED):
        shift = (name in MOVED_BY_DISEASE) * (-0.8 if CATALOGUE[name].worse == "lower" else 0.8)
        own = 0.6 * rng.normal(size=patients).repeat(2) + 0.8 * rng.normal(size=eyes)
        score = shift * label + 0.35 * factors[CATALOGUE[name].category] + own
        z[name] = (score - score.mean()) / score.std()
    for source, target, correlation in links:
        rest = z[target] - (z[target] @ z[source]) / eyes * z[source]
        z[target] = correlation * z[source] + (1 - correlation**2) ** 0.5 * rest / rest.std()

    frame = pd.DataFrame({"patient": np.arange(patients).repeat(2), "eye": ["right", "left"] * patients})
    frame["label"] = label.astype(int)
    for name, score in z.items():
        entry = CATALOGUE[name]
        room = min(entry.typical - entry.low, entry.high - entry.typical)
        frame[name] = entry.typical + score.clip(-4, 4) * min(entry.spread, room / 4.5) * 0.6
    return frame.assign(**{name: frame.eval(formula) for name, formula in ARITHMETIC.items()}).round(5)


def federated_graph(folder, links, seed, patients, **settings):
    rng = np.random.default_rng([seed, 1])
    sites = [
        make_site(folder, f"site{number}", planted_cohort(links, patients, rng).drop(columns=list(lacking)))
        for number, lacking in enumerate(LACKING)
    ]
    task = {"name": "relations", "node": "tabular", "model": "tri_lstm", **settings}
    results = run_sites(make_run(sites, task, seed=seed, synthetic=True), sites, folder / "out")
    return results["tasks"]["relations"]["graph"]


def compare(graph, links):
    planted = {frozenset(link[:2]) for link in links}
    found = {frozenset((link["source"], link["target"])) for link in graph["links"] if link["kind"] == "association"}
    arithmetic = {
        frozenset((name, term)) for name, formula in ARITHMETIC.items() for term in CATALOGUE if term in formula
    }
    return {
        "planted": len(planted),
        "recovered": len(found & planted),
        "false": len(found - planted),
        "arithmetic_called_a_finding": len(found & arithmetic),
    }
