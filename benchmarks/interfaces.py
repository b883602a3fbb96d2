"""Each command and its Python call, on a synthetic input and on one ten times as large."""

import tempfile
from functools import partial
from pathlib import Path

import glaucofed
from benchmarks.timing import command, seconds
from glaucofed.synthetic import write_consortium

TASKS = [{"name": "mlp", "node": "tabular", "model": "mlp"}]


def measure(folder, patients):
    run_file = write_consortium(folder, patients=patients, seed=77, photographed=0, tasks=TASKS)
    site, out, source = folder / "site", folder / "out", folder / "north.toml"
    model, member = out / "models/mlp", out / "sites/north"
    commands = {
        "--help": ["--help"],
        "site init": ["site", "init", site],
        "site import": ["site", "import", site, source],
        "site status": ["site", "status", site],
        "simulate": ["simulate", run_file, "--out", out],
        "compare": ["compare", run_file, "--out", folder / "compared"],
        "predict": ["predict", model, source, "--out", folder / "risks.csv"],
        "site audit": ["site", "audit", member],
        "site review": ["site", "review", member],
        "site fhir": ["site", "fhir", member, "--out", folder / "risks.json"],
    }
    found = {name: command(*arguments) for name, arguments in commands.items()}
    glaucofed.predict(model, source)  # imports are the command's cost, not the call's
    found["glaucofed.predict"] = {"s": seconds(partial(glaucofed.predict, model, source))}
    return found


def run(patients="500") -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        usual, large = (measure(Path(scratch, str(scale)), int(patients) * scale) for scale in (1, 10))
    return {
        name: {
            "seconds": [round(usual[name]["s"], 2), round(large[name]["s"], 2)],
            "mb": [usual[name].get("mb"), large[name].get("mb")],
            "growth": round(large[name]["s"] / usual[name]["s"], 1),
        }
        for name in usual
    }
