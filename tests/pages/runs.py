"""Results of made-up runs, in the form that the controller writes."""

import numpy as np
from scipy.special import expit

from glaucofed.synthetic import cohort
from glaucofed_clients.nodes.flow import flow
from glaucofed_common.evaluation import evaluate
from glaucofed_common.results import nest
from glaucofed_common.runfile import Run
from glaucofed_server.results import new_results, write_results


def site_results(federated, alone, baseline=1.0):
    """Arms whose scores separate the classes by so many standard deviations."""
    exams = cohort(120, biomarkers=("age", "iop"))
    exams["draw"] = exams["patient"].factorize()[0]
    noise = np.random.default_rng(0).normal(size=(3, len(exams)))
    strengths = {"federated": federated, "alone": alone, "baseline": baseline}
    arms = {
        arm: expit(strength * (exams["label"].to_numpy(float) - 0.5) + own)
        for (arm, strength), own in zip(strengths.items(), noise, strict=True)
    }
    return nest(evaluate(exams, arms) | flow(exams, exams["label"].notna()))


def write_run(out, tasks, synthetic=True):
    """`tasks` gives each task's entry, less the keys that all have."""
    sites = {site for task in tasks.values() for site in task.get("sites", ())} or {"north"}
    run = Run.model_validate({"sites": [{"name": name} for name in sorted(sites)], "synthetic": synthetic})
    usual = {"node": "tabular", "model": "mlp", "status": "done", "synthetic": synthetic, "sites": {}}
    write_results(out, new_results(run, "2026-01-01T00:00:00", {name: usual | task for name, task in tasks.items()}))
