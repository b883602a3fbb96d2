"""The TRI-LSTM's AUC on the four public tables.

python -m benchmarks tri_lstm_scores             out of fold: five folds, five times
python -m benchmarks tri_lstm_scores EPSILON...  under differential privacy, on the one split that it allows
"""

import tempfile
from pathlib import Path

from benchmarks.timing import real_data
from glaucofed.simulation.runner import simulate_run
from glaucofed_common.config import read_toml
from glaucofed_common.runfile import Run

EXAMPLES = Path(__file__).parents[1] / "deploy" / "examples"
TASK = {"name": "relations", "node": "tabular", "model": "tri_lstm", "repeats": 5}
ARMS = ("federated", "global", "alone", "baseline", "pooled")


def run(*epsilons) -> dict:
    if epsilons:
        return {f"epsilon {epsilon}": scores(privacy={"epsilon": float(epsilon)}) for epsilon in epsilons}
    return scores()


def scores(**settings):
    sites = read_toml(EXAMPLES / "run-tabular.toml")["sites"]
    with tempfile.TemporaryDirectory() as out:
        run = Run.model_validate({"sites": sites, "tasks": [TASK], **settings})
        record = simulate_run(run, EXAMPLES, Path(out), real_data())["tasks"]["relations"]
    return {
        name: {arm: round(site[arm]["auc"]["value"], 3) for arm in ARMS}
        | {f"gain_over_{arm}": _interval(site["gain"][arm]) for arm in ("alone", "baseline")}
        for name, site in record["sites"].items()
    }


def _interval(figure):
    return [round(figure[key], 3) for key in ("value", "low", "high")]
