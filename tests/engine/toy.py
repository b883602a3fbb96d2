"""The smallest task that exercises the engine, and a grid that can tamper with its traffic."""

from dataclasses import replace

import numpy as np
import pandas as pd
from flwr.app import Message

from glaucofed.simulation.grid import LocalGrid
from glaucofed_clients.nodes.base import weight_update
from glaucofed_common import wire
from glaucofed_common.kinds import Kind
from glaucofed_common.messages import Update
from glaucofed_common.modelfolder import Card, Model, load_model, pack_arrays
from glaucofed_common.results import Figure
from glaucofed_server.controller import execute
from glaucofed_server.plans.base import Outcome
from glaucofed_server.plans.training import train
from glaucofed_server.results import read_results
from tests.sites import make_run, make_site

KIND = Kind(
    ("tabular",), ("table",), "glaucofed_common.runfile:Task", f"{__name__}:plan", f"{__name__}:ToyNode", predict=None
)
TASK = {"name": "toy", "node": "tabular", "model": "toy", "rounds": 3}


def plan(task, consortium):
    """Each round moves one weight halfway to the mean of the sites' IOP, in hundreds of mmHg."""
    first = {"w": np.zeros(3, np.float32), "steps": np.array([7])}
    frozen = {"unit": np.array([100.0])}
    weights = yield from train(consortium.instruct("train", arrays=first, frozen=frozen), task.rounds)
    yield consortium.instruct("finish", arrays=weights, final=True)
    return Outcome(Model(Card(task=task), weights))


class ToyNode:
    def __init__(self, site):
        self.site = site

    def answer(self, instruction):
        exams = self.site.exams()
        patients = exams["draw"].nunique()
        if instruction.final:
            self.site.models.publish(Model(Card(task=instruction.task), instruction.arrays))
            return Update(results={"federated/auc": Figure(value=0.75, patients=patients)})
        target = exams["iop"].mean() / instruction.frozen["unit"][0]
        trained = {"w": (instruction.arrays["w"] + target) / 2, "steps": np.array([8])}
        return Update(weight_update(instruction, trained, share=0.5, patients=patients, loss=1.0))

    def pooled(self, sites, final):
        return {}


def toy_site(folder, name, iop, patients=12, **policy):
    frame = pd.DataFrame({"patient": [f"{name}{i}" for i in range(patients)], "iop": iop, "label": 1})
    return make_site(folder, name, frame, **policy)


def toy_sites(folder, *pressures):
    return [toy_site(folder, f"s{index:02}", iop) for index, iop in enumerate(pressures)]


class Tampered(LocalGrid):
    """`tamper(site, request, reply)` returns the reply that the server gets, or None for silence."""

    def __init__(self, sites, tamper=lambda site, request, reply: reply):
        super().__init__(sites)
        self.names = dict(zip(super().get_node_ids(), (site.name for site in sites), strict=True))
        self.tamper, self.offline, self.traffic, self.held = tamper, set(), [], {}

    def get_node_ids(self):
        return [node for node, name in self.names.items() if name not in self.offline]

    def push_messages(self, messages):
        ids = super().push_messages(messages)
        for key, message, reply in zip(ids, messages, super().pull_messages(ids), strict=True):
            site = self.names[message.metadata.dst_node_id]
            request, answer = wire.from_record(message.content), wire.from_record(reply.content)
            self.traffic.append((site, request, answer))
            if answer := self.tamper(site, request, answer):
                self.held[key] = Message(wire.to_record(answer), reply_to=message)
        return ids

    def pull_messages(self, message_ids):
        return [self.held.pop(key) for key in message_ids if key in self.held]


def with_words(reply, change):
    return replace(reply, blob=pack_arrays(change(reply.arrays())))


def run_toy(sites, out, grid=None, task=None, **settings):
    """The task's record in results.json, and the trained weight."""
    run = make_run(sites, TASK | (task or {}), **settings)
    execute(run, grid or Tampered(sites), out, report=False)
    return read_results(out)["tasks"]["toy"], float(load_model(out / "models" / "toy").weights["w"][0])
