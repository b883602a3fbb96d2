"""Local training of a stack: every member takes its own steps, in one set of tensors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from threading import RLock

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from glaucofed_clients.nodes.tabular.batches import Lesson, batch_of, gather, lessons, preferred
from glaucofed_clients.nodes.tabular.study import Study
from glaucofed_clients.nodes.tabular.table import PADDING
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.models.hardware import device
from glaucofed_common.models.network import Network, Output, Parameter, as_tensors, build, parameters_of
from glaucofed_common.scoring import INTERCEPT
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.stack import Setup

MOMENTUM = 0.8
LONGEST_GRADIENT = 5.0
LAST_RATE = 0.2  # of the first round's: small late steps keep sites from drifting apart
SCORED_AT_ONCE = 200_000  # rows x members

_THREADS = RLock()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """These tensors are too small to gain from threads, and the order of additions must not depend on their number."""
    with _THREADS, _pools().limit(limits=1):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@dataclass(frozen=True)
class Trainer:
    """Trains and scores one task's network on one study. A member's weights are one row of a flat tensor."""

    task: BiomarkerTask
    study: Study
    setup: Setup

    @cached_property
    def network(self) -> Network:
        return build(self.task, self.setup.layout.inputs)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return parameters_of(self.network, 0)

    def flatten(self, arrays: Arrays) -> Tensor:
        """(members, all weights). An array may broadcast to its tensor."""
        members = len(arrays[INTERCEPT])
        parts = [np.broadcast_to(arrays[name], (members, *p.initial.shape)) for name, p in self.parameters.items()]
        return torch.tensor(np.concatenate([part.reshape(members, -1) for part in parts], 1, dtype=np.float32)).to(
            device()
        )

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([part.initial.size for part in self.parameters.values()], dim=1)
        shapes = {name: (len(flat), *part.initial.shape) for name, part in self.parameters.items()}
        return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}

    def arrays(self, flat: Tensor) -> dict[str, Array]:
        return {name: tensor.numpy() for name, tensor in self.unflatten(flat.detach().cpu()).items()}

    def masks(self, held: Array) -> dict[str, Array]:
        """Which entries of each tensor a member may change, given the inputs `held` as (members, inputs)."""
        return {name: part.mask(held) for name, part in self.parameters.items()}

    def shares(self, held: Array, members: Array) -> dict[str, Array]:
        """The weights in the average: `masks`, times each member's share. Both repeat for every variant."""
        copies = len(self.setup.layout.variants) * self.setup.layout.members // len(held)
        masks = self.masks(np.tile(held, (copies, 1)))
        return {name: (mask.T * np.tile(members, copies)).T for name, mask in masks.items()}

    def rate(self, number: int) -> float:
        """The share of the learning rate in a round."""
        return 1 - (1 - LAST_RATE) * (number - 1) / max(self.task.rounds - 1, 1)

    def round(
        self, weights: Arrays, rows: Array, held: Array, number: int, rng: np.random.Generator
    ) -> tuple[dict[str, Array], float]:
        """Train on (members, rows). Returns the new weights, and the published plain member's mean loss."""
        task, layout = self.task, self.setup.layout
        start = self.flatten(weights)
        free = self.flatten(self.masks(np.tile(held, (len(layout.variants), 1))))
        decay = self._decay(rows) * free
        flat = start.clone().requires_grad_()
        optimiser = make_optimiser(task.local_optimiser, flat, task.learning_rate * self.rate(number))
        generator = torch.Generator(device()).manual_seed(int(rng.integers(2**63)))
        intercept, losses = _SiteIntercept.of(len(flat)), []
        for lesson in lessons(self.study, self.setup, task, rows, rng, device()):
            output = self.network.forward(self.unflatten(flat), lesson.batch, generator)
            if task.adapt:
                intercept = intercept.after(output.logits.detach(), lesson)
            verdict, total = loss(task, output, lesson, intercept.shift)
            (gradient,) = torch.autograd.grad(total, flat)
            with torch.no_grad():
                gradient *= free
                gradient /= (gradient.norm(dim=1, keepdim=True) / LONGEST_GRADIENT).clamp(min=1)
                gradient.addcmul_(decay, flat)
                flat.grad = gradient.add_(flat - start, alpha=task.proximal) if task.proximal else gradient
            optimiser.step()
            losses.append(verdict[layout.members - 1].item())
        trained = self.arrays(flat)
        trained[INTERCEPT] = trained[INTERCEPT] + intercept.shift.cpu().numpy()
        return trained, float(np.mean(losses))

    def _decay(self, rows: Array) -> Tensor:
        """The prior's pull, which is weaker the more patients the consortium has."""
        patients = np.maximum(self.setup.patients, [max(self.study.table.patients(chosen), 1) for chosen in rows])
        strength = np.tile(self.task.prior / patients, len(self.setup.layout.variants))
        shares = self.flatten({name: np.full(1, part.decay) for name, part in self.parameters.items()})
        return torch.tensor(strength[:, None], dtype=torch.float32, device=device()) * shares

    def logits(self, weights: Mapping[str, Array], variants: Array) -> Array:
        """(members, rows) log-odds, each member under its own variant."""
        members = np.arange(len(variants))
        chosen = as_tensors(
            {name: weights[name][variants * len(members) + members] for name in self.parameters}, device()
        )
        logits = np.empty(self.study.test.shape)
        for rows in self.study.table.series(self.task.visits > 1, SCORED_AT_ONCE // len(members)):
            z = gather(self.study, self.setup, np.broadcast_to(rows, (len(members), *rows.shape)), self.study.members)
            logits[:, rows[rows != PADDING]] = self.forward(chosen, variants, rows, z)[:, rows != PADDING]
        return logits

    @torch.no_grad()
    def forward(self, weights: Mapping[str, Tensor], variants: Array, rows: Array, z: Array) -> Array:
        values = np.empty_like(z)
        for variant in np.unique(variants):
            members = np.flatnonzero(variants == variant)
            values[members] = preferred(z[members], self.setup, self.setup.layout.variants[variant], members)
        batch = batch_of(self.study.table, rows, values, ~np.isnan(z), device())
        return self.network.forward(weights, batch, None).logits.cpu().numpy()


def make_optimiser(name: str, flat: Tensor, rate: float) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD([flat], rate, MOMENTUM)
    return torch.optim.Adam([flat], rate) if name == "adam" else torch.optim.RAdam([flat], rate)


def loss(task: BiomarkerTask, output: Output, lesson: Lesson, shift: Tensor) -> tuple[Tensor, Tensor]:
    """Each member's verdict loss, and the sum of all losses."""
    logits = output.logits + shift[:, None, None]
    if task.loss == "mse":
        errors = (logits.sigmoid() - lesson.labels).square()
    else:
        errors = torch.nn.functional.binary_cross_entropy_with_logits(logits, lesson.labels, reduction="none")
    verdict = (errors * lesson.weights).sum((1, 2))
    return verdict, verdict.sum() + (0 if output.loss is None else (output.loss * lesson.weights).sum())


@dataclass(frozen=True)
class _SiteIntercept:
    """This site's shift of the log-odds, by online Newton steps. Its prevalence then teaches the network nothing."""

    shift: Tensor  # (members,)
    curvature: Tensor

    @classmethod
    def of(cls, members: int) -> "_SiteIntercept":
        return cls(torch.zeros(members, device=device()), torch.full((members,), 0.1, device=device()))

    def after(self, logits: Tensor, lesson: Lesson) -> "_SiteIntercept":
        risk = (logits + self.shift[:, None, None]).sigmoid()
        curvature = 0.8 * self.curvature + (lesson.weights * risk * (1 - risk)).sum((1, 2)) + 0.01
        return _SiteIntercept(self.shift + (lesson.weights * (lesson.labels - risk)).sum((1, 2)) / curvature, curvature)
