"""The MLP's AUC: `python -m benchmarks mlp_scores STUDY`.

tables   the four public tables, out of fold, with preferences on and off
paper    the same with the paper's recipe
unseen   each of them left out entirely, and scored by the global model
ten      each of them cut to 10 patients, 20 times, and scored on its other patients
small    five synthetic sites of 40 patients with 30 biomarkers, over five seeds
privacy  the public tables under differential privacy, over eight splits
"""

import numpy as np
from pandas import DataFrame, factorize
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.consortia import (
    HOSPITALS,
    PUBLISHED_ONLY,
    TASK,
    auc,
    make_run,
    public_site,
    table_of,
    table_site,
    train,
    workspace,
)
from benchmarks.planted import scattered
from glaucofed import synthetic
from glaucofed.simulation.runner import run_sites
from glaucofed_clients.nodes.tabular.alone import fit_model
from glaucofed_common.catalogue import CATALOGUE

ARMS = ("federated", "global", "alone", "baseline")


def run(study: str = "tables", *arguments: str) -> dict:
    studies = {"tables": tables, "paper": paper, "unseen": unseen, "ten": ten, "small": small, "privacy": privacy}
    return studies[study](*arguments)


def tables() -> dict:
    with workspace() as folder:
        sites = [public_site(folder, name) for name in HOSPITALS]
        off = train(sites, preferences=False)
        record = run_sites(make_run(sites), sites, folder / "out")["tasks"][TASK]
    scores = {"preferences": [[entry[key] for key in ("form", "effect", "kept")] for entry in record["preferences"]]}
    for name, site in record["sites"].items():
        scores[name] = {arm: round(site[arm]["auc"]["value"], 3) for arm in (*ARMS, "pooled")}
        scores[name] |= {f"{arm}_preferences_off": round(off.auc(name, arm), 3) for arm in ("federated", "global")}
        for arm in "alone", "baseline", "plain":
            scores[name][f"gain_over_{arm}"] = [round(site["gain"][arm][key], 3) for key in ("value", "low", "high")]
    return scores


def paper() -> dict:
    with workspace() as folder:
        trained = train([public_site(folder, name) for name in HOSPITALS], recipe="paper")
    return {name: {arm: round(trained.auc(name, arm), 3) for arm in ARMS} for name in HOSPITALS}


def unseen() -> dict:
    scores = {}
    with workspace() as folder:
        sites = [public_site(folder, name) for name in HOSPITALS]
        for name in HOSPITALS:
            others = [site for site in sites if site.name != name]
            scores[name] = {
                key: round(
                    auc(train(others, preferences=on, **PUBLISHED_ONLY).model, table_of(sites[HOSPITALS.index(name)])),
                    3,
                )
                for key, on in (("auc", True), ("preferences_off", False))
            }
    return scores


def ten(*names: str, draws: int = 20) -> dict:
    scores = {}
    with workspace() as folder:
        whole = [public_site(folder, name) for name in HOSPITALS]
        for name in names or HOSPITALS:
            table, rng, rows = table_of(whole[HOSPITALS.index(name)]), np.random.default_rng(0), []
            while len(rows) < draws:
                kept = table["patient"].isin(rng.choice(table["patient"].unique(), 10, replace=False))
                if table["label"][kept].nunique() == 2:
                    site = table_site(folder, f"{name}{len(rows)}", table[kept])
                    trained = train([site, *(other for other in whole if other.name != name)], **PUBLISHED_ONLY)
                    rows.append(_ten_scores(site.models.load(TASK), trained.model, table[kept], table[~kept]))
            scores[name] = DataFrame(rows).mean().round(3).to_dict()
    return scores


def _ten_scores(own, shared, few: DataFrame, rest: DataFrame) -> dict:
    inputs = [column for column in few if column in CATALOGUE and few[column].notna().any()]
    alone = fit_model(own.card.task, few.assign(draw=factorize(few["patient"])[0]), inputs)
    baseline = _regression().fit(few[inputs], few["label"])
    return {
        "federated": auc(own, rest),
        "global": auc(shared, rest),
        "alone": auc(alone, rest),
        "baseline": roc_auc_score(rest["label"], baseline.decision_function(rest[inputs])),
    }


def small(first_seed: str = "0") -> dict:
    """The mean over sites and seeds, for the built-in cohort's correlated biomarkers and for independent ones."""
    scores = {}
    for kind, make in ("cohort", _cohorts), ("independent", scattered):
        rows = []
        for seed in range(int(first_seed), int(first_seed) + 5):
            with workspace() as folder:
                trained = train([table_site(folder, name, table) for name, table in make(seed).items()], seed=seed)
            rows += [{arm: trained.auc(name, arm) for arm in ARMS} for name in trained.results]
        scores[kind] = DataFrame(rows).mean().round(3).to_dict()
    scores["cohort"]["ceiling"] = _ceiling(range(int(first_seed), int(first_seed) + 5))
    return scores


def _ceiling(seeds) -> float:
    """The same patients, scored by a regression on 5,000 others of their own hospital."""
    aucs, tested = [], [_cohorts(seed) for seed in seeds]
    for name, many in _cohorts(10_000, 5000).items():
        inputs = [column for column in many if column in CATALOGUE]
        model = _regression().fit(many[inputs], many["label"])
        aucs += [roc_auc_score(few[name]["label"], model.decision_function(few[name][inputs])) for few in tested]
    return round(float(np.mean(aucs)), 3)


def _regression():
    return make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())


def _cohorts(seed: int, patients: int = 40) -> dict[str, DataFrame]:
    names = [name for name in synthetic.BIOMARKERS if CATALOGUE[name].category != "quality"][:30]
    hospitals = [*synthetic.HOSPITALS.values(), synthetic.Hospital("centre")]
    return {each.name: synthetic.cohort(patients, seed, hospital=each, eyes=1, biomarkers=names) for each in hospitals}


def privacy(*epsilons: str) -> dict:
    """Privacy allows one split, and a small site's is noisy. So the sites are built again under other salts."""
    rows = []
    for split in range(8):
        with workspace() as folder:
            sites = [public_site(folder, name, f"{name}{split}") for name in HOSPITALS]
            for epsilon in (*(epsilons or ("1", "3", "8")), None):
                asked = epsilon and {"epsilon": float(epsilon)}
                trained = train(sites, privacy=asked, cross_validation=False)
                rows += [
                    (epsilon or "none", f"{name}/{arm}", trained.auc(name, arm))
                    for name in HOSPITALS
                    for arm in ARMS[:2]
                ]
    means = DataFrame(rows, columns=["epsilon", "figure", "auc"]).pivot_table("auc", "figure", "epsilon")
    return means.round(3).to_dict()
