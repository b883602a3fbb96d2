"""Writing the run report of one task, for three made-up hospitals and for thirty, in a new process.

The baseline only draws the same ROC and calibration curves, each on a new matplotlib figure with its usual layout.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import METER
from tests.pages.runs import site_results, write_run

OURS = """
import sys, pathlib
from glaucofed_server.report import write_report
write_report(pathlib.Path(sys.argv[1]))
"""
BASELINE = """
import io, json, sys
from matplotlib.figure import Figure
for site in json.load(open(sys.argv[1] + "/results.json"))["tasks"]["diagnosis"]["sites"].values():
    for kind in "roc", "calibration":
        axes = Figure((3, 3), layout="constrained").subplots()
        for arm, curves in site["curves"].items():
            axes.plot(curves[kind]["x"], curves[kind]["y"], label=arm)
        axes.set(xlabel="x", ylabel="y")
        axes.legend()
        axes.figure.savefig(io.StringIO(), format="svg")
"""


def measure(out, hospitals):
    sites = {f"site-{number}": site_results(2 + number / 30, 1.5) for number in range(hospitals)}
    history = [{"round": number, "step": "train", "loss": 1 / number} for number in range(1, 21)]
    write_run(out, {"diagnosis": {"sites": sites, "history": history}})
    (ours, kilobytes), (baseline, _) = (
        map(float, subprocess.check_output([sys.executable, "-c", METER, sys.executable, "-c", script, out]).split())
        for script in (OURS, BASELINE)
    )
    charts = len(list(out.glob("report/*.svg")))
    figures = {"charts": charts, "ours_s": round(ours, 2), "mb": int(kilobytes) // 1024}
    return figures | {"baseline_s": round(baseline, 2), "ratio": round(baseline / ours, 1)}


def run(hospitals: str = "3") -> dict:
    with tempfile.TemporaryDirectory() as folder:
        counts = int(hospitals), 10 * int(hospitals)
        return {f"{count} hospitals": measure(Path(folder, str(count)), count) for count in counts}
