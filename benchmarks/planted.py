"""Synthetic consortia, each built so that one form of preference, or joining itself, is what a site lacks."""

from dataclasses import dataclass

import numpy as np
from pandas import DataFrame

FRESH = 2000  # patients on whom an endpoint's model is scored; no site has seen them


@dataclass(frozen=True)
class Scenario:
    sites: dict[str, DataFrame]
    fresh: dict[str, DataFrame]  # per endpoint
    holdout: tuple[str, ...] = ()


def table(logits, rng, **columns) -> DataFrame:
    labels = (rng.logistic(size=len(logits)) < logits).astype(float)
    return DataFrame({"patient": [f"p{row}" for row in range(len(logits))], "label": labels, **columns})


def matrix(seed: int) -> Scenario:
    """Three endpoints with 60 labels each have only weak proxies of the biomarker that matters, each its own 16.

    One hospital has labels and that biomarker. Another has it with all the proxies, and no labels.
    """
    rng = np.random.default_rng([seed, 0])
    loadings, nuisance = rng.normal(0, 0.6, 48), rng.normal(0, 1.2, (5, 48))

    def patients(count: int) -> DataFrame:
        damage = rng.normal(size=count)
        proxies = np.outer(damage, loadings) + rng.normal(size=(count, 5)) @ nuisance + rng.normal(size=(count, 48))
        return table(2.2 * damage, rng, key=damage, **{f"proxy{i:02}": proxies[:, i] for i in range(48)})

    kept = {f"endpoint{k}": ["patient", "label", *(f"proxy{i:02}" for i in range(k, 48, 3))] for k in range(3)}
    sites = {name: patients(60)[columns] for name, columns in kept.items()}
    sites |= {"reference": patients(400)[["patient", "label", "key"]], "bridge": patients(800).drop(columns="label")}
    return Scenario(sites, {name: patients(FRESH)[columns] for name, columns in kept.items()})


def training(seed: int) -> Scenario:
    """A large hospital measures the sick on another device, which makes one biomarker a shortcut there and only there.

    The endpoint has no labels, and receives the global model.
    """
    rng = np.random.default_rng([seed, 1])

    def patients(count: int, shortcut: float) -> DataFrame:
        signs = rng.normal(size=(count, 4))
        frame = table(signs.sum(axis=1) * 0.7, rng, **{f"sign{i}": signs[:, i] for i in range(4)})
        return frame.assign(shortcut=rng.normal(size=count) + shortcut * (frame["label"] - 0.5))

    sites = {"large": patients(3000, 3.0), "endpoint": patients(60, -0.5).drop(columns="label")}
    sites |= {f"small{k}": patients(120, -0.5) for k in range(5)}
    return Scenario(sites, {"endpoint": patients(FRESH, -0.5)}, holdout=("endpoint",))


def weight(seed: int) -> Scenario:
    """Six endpoints with 60 labels each measure 80 biomarkers, of which three matter."""
    rng = np.random.default_rng([seed, 2])

    def patients(count: int) -> DataFrame:
        values = rng.normal(size=(count, 80))
        return table(values[:, :3].sum(axis=1) * 1.1, rng, **{f"marker{i:02}": values[:, i] for i in range(80)})

    sites = {f"endpoint{k}": patients(60) for k in range(6)}
    return Scenario(sites, {name: patients(FRESH) for name in sites})


def scattered(seed: int, sites: int = 5) -> dict[str, DataFrame]:
    """Sites of 40 patients with 30 independent biomarkers, each of which says a little."""
    rng = np.random.default_rng([seed, 3])
    effects, tables = rng.normal(0, 0.45, 30), {}
    for site in range(sites):
        values = rng.normal(size=(40, 30))
        columns = {f"marker{i:02}": values[:, i] for i in range(30)}
        tables[f"site{site}"] = table(values @ effects + rng.normal(0, 0.4), rng, **columns)
    return tables


SCENARIOS = {"matrix": matrix, "training": training, "weight": weight}
