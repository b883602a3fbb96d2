"""The commands for tables and their Python calls, on a synthetic input and on one ten times as large.

`ratio` is for `predict` on the larger one, against a script that scores the same file with scikit-learn's MLP.
"""

import pickle
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
import tomli_w
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import glaucofed
from benchmarks.timing import command, seconds
from glaucofed.synthetic import write_consortium
from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.config import read_toml

MLP = {"name": "mlp", "node": "tabular", "model": "mlp"}
TRI_LSTM = {"name": "tri_lstm", "node": "tabular", "model": "tri_lstm"}
SCRIPT = """
import pickle, sys, pandas
model, table = pickle.load(open(sys.argv[1], "rb")), pandas.read_csv(sys.argv[2])
table["risk"] = model.predict_proba(table[model.feature_names_in_])[:, 1]
table[["patient", "eye", "risk"]].to_csv(sys.argv[3])
"""


def plain_predict(folder):
    table = pd.read_csv(folder / "north.csv")
    model = make_pipeline(SimpleImputer(), StandardScaler(), MLPClassifier((20, 10), max_iter=1))
    with warnings.catch_warnings(action="ignore"):  # it is only timed, so it need not converge
        model.fit(table[[name for name in table if name in CATALOGUE]], table["label"])
    (folder / "plain.pickle").write_bytes(pickle.dumps(model))
    files = [folder / name for name in ("plain.pickle", "north.csv", "plain.csv")]
    return seconds(partial(subprocess.run, [sys.executable, "-c", SCRIPT, *files], check=True))


def measure(folder, patients):
    run_file = write_consortium(folder, patients=patients, seed=77, photographed=0, tasks=[MLP])
    (folder / "tri.toml").write_text(tomli_w.dumps(read_toml(run_file) | {"tasks": [TRI_LSTM]}))
    site, out, source, risks = folder / "site", folder / "out", folder / "north.toml", folder / "risks.csv"
    commands = {
        "--help": ["--help"],
        "site init": ["site", "init", site],
        "site import": ["site", "import", site, source],
        "site status": ["site", "status", site],
        "simulate mlp": ["simulate", run_file, "--out", out],
        "simulate tri_lstm": ["simulate", folder / "tri.toml", "--out", folder / "tri"],
        "compare": ["compare", run_file, "--out", folder / "compared"],
        "predict mlp": ["predict", out / "models/mlp", source, "--out", risks],
        "predict tri_lstm": ["predict", folder / "tri/models/tri_lstm", source, "--out", risks],
        "site audit": ["site", "audit", out / "sites/north"],
    }
    found = {name: command(*arguments) for name, arguments in commands.items()}
    call = partial(glaucofed.predict, out / "models/mlp", source)
    call()  # imports are the command's cost, not the call's
    return found | {"glaucofed.predict": {"s": seconds(call)}, "predict baseline": {"s": plain_predict(folder)}}


def run(patients="200") -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        usual, large = (measure(Path(scratch, str(scale)), int(patients) * scale) for scale in (1, 10))
    both = {
        name: {key: [round(found[name][key], 2) for found in (usual, large)] for key in usual[name]} for name in usual
    }
    return both | {"ratio": round(large["predict baseline"]["s"] / large["predict mlp"]["s"], 2)}
