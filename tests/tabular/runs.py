"""Short runs of a biomarker task, with what passed between the server and the nodes."""

from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from glaucofed.simulation.grid import run_in_process
from glaucofed_clients.nodes.tabular.node import TabularNode
from glaucofed_common.modelfolder import load_model
from glaucofed_common.results import RESULTS
from glaucofed_server.results import read_results
from tests.sites import make_run

TASK = {
    "name": "diagnosis",
    "node": "tabular",
    "model": "mlp",
    "rounds": 4,
    "steps": 12,
    "learning_rate": 0.12,
    "folds": 3,
    "repeats": 1,
}


@dataclass(frozen=True)
class Ran:
    out: Path
    sites: dict
    traffic: list  # (site, instruction, update)

    @property
    def model(self):
        return load_model(self.out / "models" / "diagnosis")

    @property
    def record(self):
        return read_results(self.out)["tasks"]["diagnosis"]

    def own(self, site):
        return self.sites[site].models.load("diagnosis")

    def figure(self, site, path):
        return RESULTS.validate_json(self.sites[site].results_file("diagnosis").read_bytes())[path].value

    def step(self, site, step):
        """The last instruction of that kind, and the node's answer."""
        return [entry[1:] for entry in self.traffic if entry[0] == site and entry[1].step == step][-1]


def run(out, sites, task=None, before=(), **settings):
    traffic, answer = [], TabularNode.answer

    def recorded(node, instruction):
        traffic.append((node.site.name, instruction, answer(node, instruction)))
        return traffic[-1][2]

    with patch.object(TabularNode, "answer", recorded):
        run_in_process(make_run(sites, *before, TASK | (task or {}), **settings), sites, out)
    return Ran(out, {site.name: site for site in sites}, traffic)
