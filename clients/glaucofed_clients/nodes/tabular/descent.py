"""Local training of a stack: every member takes its own steps, in one set of tensors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from threading import RLock

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from glaucofed_clients.nodes.tabular.batches import Lesson, Subsets, batch_of, gather, lessons, preferred
from glaucofed_clients.nodes.tabular.optimiser import Optimiser
from glaucofed_clients.nodes.tabular.study import Study
from glaucofed_clients.nodes.tabular.table import PADDING
from glaucofed_common.messages import Array, Arrays
from glaucofed_common.models.hardware import device
from glaucofed_common.models.network import Network, Output, Parameter, as_tensors, build, parameters_of
from glaucofed_common.scoring import INTERCEPT
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.stack import Setup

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
    threads = torch.get_num_threads()  # first, because under the limit torch reports one
    with _THREADS, _pools().limit(limits=1):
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

    def on_sample(self) -> "Trainer":
        return replace(self, study=self.study.sample)

    def flatten(self, arrays: Arrays) -> Tensor:
        """(members, all weights). An array may broadcast to its tensor."""
        members = len(arrays[INTERCEPT])
        parts = [np.broadcast_to(arrays[name], (members, *p.initial.shape)) for name, p in self.parameters.items()]
        flat = np.concatenate([part.reshape(members, -1) for part in parts], axis=1, dtype=np.float32)
        return torch.from_numpy(flat).to(device())

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([part.initial.size for part in self.parameters.values()], dim=1)
        shapes = {name: (len(flat), *part.initial.shape) for name, part in self.parameters.items()}
        return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}

    def arrays(self, flat: Tensor) -> dict[str, Array]:
        return {name: tensor.numpy() for name, tensor in self.unflatten(flat.detach().cpu()).items()}

    def spread(self, values: Array) -> dict[str, Array]:
        """(members, inputs) laid along each tensor of the whole stack. See `Parameter.spread`."""
        values = np.tile(values, (len(self.setup.layout.variants), 1))
        return {name: part.spread(values) for name, part in self.parameters.items()}

    def rate(self, number: int) -> float:
        """The share of the learning rate in a round."""
        return 1 - (1 - LAST_RATE) * (number - 1) / max(self.task.rounds - 1, 1)

    def round(
        self, weights: Arrays, rows: Array, number: int, rng: np.random.Generator
    ) -> tuple[dict[str, Array], float]:
        """Train on (members, rows). Returns the new weights, and the published plain member's mean loss.

        The weights of estimated biomarkers move too, though only their holders' changes count. Were they fixed, each
        site would correct the whole of a shared error through its own biomarkers, and together they would overshoot.
        """
        task, layout = self.task, self.setup.layout
        start = self.flatten(weights)
        decay = self._decay()
        pace = self.flatten({name: np.full(1, part.pace) for name, part in self.parameters.items()})
        flat = start.clone().requires_grad_()
        optimiser = Optimiser(task.local_optimiser, flat, task.learning_rate * self.rate(number))
        generator = torch.Generator(device()).manual_seed(int(rng.integers(2**63)))
        intercept, losses = _SiteIntercept.of(len(flat)), []
        for lesson in lessons(self.study, self.setup, task, rows, rng, device()):
            output = self.network.forward(self.unflatten(flat), lesson.batch, generator)
            if task.adapt:
                intercept = intercept.after(output.logits.detach(), lesson)
            verdict, total = loss(task, output, lesson, intercept.shift)
            (gradient,) = torch.autograd.grad(total, flat)
            with torch.no_grad():
                gradient /= (gradient.norm(dim=1, keepdim=True) / LONGEST_GRADIENT).clamp(min=1)
                gradient.addcmul_(decay, flat).add_(flat - start, alpha=task.proximal)
                optimiser.step(gradient * pace)
            losses.append(verdict[layout.members - 1].item())
        trained = self.arrays(flat)
        trained[INTERCEPT] = trained[INTERCEPT] + intercept.shift.cpu().numpy()
        return trained, float(np.mean(losses))

    def _decay(self) -> Tensor:
        """The prior's pull on each weight. It is weaker the more patients in the consortium have that biomarker."""
        own = self.study.holders[0, :, : len(self.setup.layout.inputs)]
        patients = self.spread(np.maximum(self.setup.patients, own).clip(min=1))
        prior = self.task.prior * len(self.setup.layout.inputs)
        return self.flatten({name: prior * p.decay / patients[name] for name, p in self.parameters.items()})

    def logits(self, weights: Arrays, variants: Array, subsets: np.random.Generator | None = None) -> Array:
        """(members, rows) log-odds, each member under its own variant. `subsets` hides biomarkers at random."""
        members, layout = np.arange(len(variants)), self.setup.layout
        places = variants * len(members) + members
        chosen = as_tensors({name: weights[name][places] for name in self.parameters}, device())
        logits = np.empty(self.study.test.shape)
        for rows in self.study.table.series(self.task.visits > 1, SCORED_AT_ONCE // len(members)):
            z = gather(self.study, self.setup, np.broadcast_to(rows, (len(members), *rows.shape)), self.study.members)
            z = Subsets.draw(z.shape, 1.0, subsets).hide(z, layout) if subsets else z
            logits[:, rows[rows != PADDING]] = self._forward(chosen, variants, rows, z)[:, rows != PADDING]
        return logits

    @torch.no_grad()
    def _forward(self, weights: Mapping[str, Tensor], variants: Array, rows: Array, z: Array) -> Array:
        values = np.empty_like(z)
        for variant in np.unique(variants):
            members = np.flatnonzero(variants == variant)
            values[members] = preferred(z[members], self.setup, self.setup.layout.variants[variant], members)
        batch = batch_of(self.study.table, rows, values, ~np.isnan(z), device())
        return self.network.forward(weights, batch, None).logits.cpu().numpy()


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
