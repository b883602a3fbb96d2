"""Times rounds of `exchange_app` in this process, through our SuperLink and agents, and on stock Flower."""

import os
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks import exchange_app
from glaucofed.simulation.flower import consortium
from glaucofed.simulation.grid import run_in_process
from glaucofed.synthetic import cohort
from glaucofed_server.controller import execute
from glaucofed_server.results import read_results
from tests.deploy.stock import flwr_run, stock_flower
from tests.guides import ROOT
from tests.sites import make_run, make_site

MLP, NINE_MB = (20, 10), (1490, 1490)
STOCK_ROUNDS = 3
STOCK_APP = """
[project]
name = "timed"
version = "1.0.0"
[tool.flwr.app]
publisher = "glaucofed"
components = { serverapp = "exchange_app:server", clientapp = "exchange_app:client" }
config = { run = "", out = "", report = false }
"""


def synthetic_sites(folder, count):
    frame = cohort(32, biomarkers=["iop"])
    return [make_site(folder, f"site{number}", frame) for number in range(count)]


def timed_run(sites, hidden, rounds, masking=False):
    """Without masking a round is one exchange."""
    task = {"name": "timed", "node": "tabular", "model": "timed", "hidden": hidden, "rounds": rounds}
    return make_run(sites, task, masking=masking, synthetic=True)


def seconds_per_round(out):
    """The median. The first round, in which a long-lived site imports torch, is left out."""
    record = read_results(out)["tasks"]["timed"]
    assert record["status"] == "done" and not record["problems"], record
    return statistics.median(record["round_seconds"][1:])


def in_process(run, sites, out):
    run_in_process(run, sites, out)
    return seconds_per_round(out)


def on_our_superlink(run, sites, out):
    os.environ["PYTHONPATH"] = str(ROOT)
    with consortium(sites, exchange_app.__name__) as (grid, _):
        execute(run, grid, out, grid.name, report=False)
    return seconds_per_round(out)


def on_stock_flower(run, sites, folder):
    (folder / "timed").mkdir(parents=True)
    (folder / "timed" / "pyproject.toml").write_text(STOCK_APP)
    shutil.copy(exchange_app.__file__, folder / "timed")
    with stock_flower(folder, sites) as terminal:
        flwr_run(terminal, "timed", {"run": run.model_dump_json(), "out": str(folder / "out")})
    return seconds_per_round(folder / "out")


def compare(hidden, rounds):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sites = synthetic_sites(folder, 3)
        local = in_process(timed_run(sites, hidden, rounds), sites, folder / "local")
        ours = on_our_superlink(timed_run(sites, hidden, rounds), sites, folder / "ours")
        stock = on_stock_flower(timed_run(sites, hidden, STOCK_ROUNDS), sites, folder / "stock")
        size = read_results(folder / "ours")["tasks"]["timed"]["bytes"]
    return {
        "model_bytes": size,
        "ours_s": round(ours, 4),
        "baseline_s": round(stock, 4),
        "ratio": round(stock / ours, 2),
        "simulation_s": round(local, 4),
        "superlink_over_simulation": round(ours / local, 1),
    }
