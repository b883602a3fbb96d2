"""The real ServerApp and ClientApp, with a model whose training costs almost nothing: one step on 32 random rows.

What is timed is therefore the exchange: encoding, transport, checks, the audit log, aggregation and the checkpoint.
"""

import itertools
import sys
import time

import numpy as np

from glaucofed_clients.app import app as client_app
from glaucofed_clients.nodes.base import weight_update
from glaucofed_common.kinds import KINDS, Kind
from glaucofed_common.messages import Update
from glaucofed_common.runfile import Task
from glaucofed_server.app import app as server_app
from glaucofed_server.plans.base import Outcome
from glaucofed_server.plans.training import train

client = client_app  # Flower looks for plain assignments
server = server_app
INPUTS = 16


class TimedTask(Task):
    hidden: tuple[int, ...]


def plan(task, consortium):
    """Federated averaging that notes when each round began."""
    rng, sizes = np.random.default_rng(0), itertools.pairwise((INPUTS, *task.hidden, 1))
    weights = {f"layer{n}": rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for n, shape in enumerate(sizes)}
    rounds, times, totals = train(consortium.instruct("train", arrays=weights), task.rounds), [], None
    while True:
        try:
            instruction = rounds.send(totals)
        except StopIteration:
            seconds = np.diff([*times, time.perf_counter()]).tolist()
            return Outcome(None, {"round_seconds": seconds, "bytes": sum(w.nbytes for w in weights.values())})
        times.append(time.perf_counter())
        totals = yield instruction


class TimedNode:
    def __init__(self, site):
        self.site = site

    def answer(self, instruction):
        import torch

        layers = {name: torch.tensor(tensor, requires_grad=True) for name, tensor in instruction.arrays.items()}
        values = torch.from_numpy(instruction.rng().normal(size=(32, INPUTS)).astype(np.float32))
        for layer in layers.values():
            values = torch.tanh(values @ layer)
        loss = values.square().mean()
        loss.backward()
        trained = {name: (layer - 0.01 * layer.grad).detach().numpy() for name, layer in layers.items()}
        return Update(weight_update(instruction, trained, share=1.0, patients=32, loss=loss.item()))


KINDS["timed"] = Kind(
    ("tabular",), ("table",), *(f"{__name__}:{part}" for part in ("TimedTask", "plan", "TimedNode")), None
)

if __name__ == "__main__":
    from glaucofed.simulation.flower_site import agent_for, serve

    serve(agent_for(*sys.argv[1:]))
