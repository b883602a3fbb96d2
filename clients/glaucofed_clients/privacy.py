"""Patient-level differential privacy: the subsampled Gaussian mechanism, on Opacus's RDP accountant."""

import math
import os
import warnings
from collections import Counter
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from opacus.accountants import RDPAccountant
from opacus.accountants.utils import get_noise_multiplier
from scipy.special import ndtri

from glaucofed_clients.ledger import BudgetSpent, Ledger, read_ledger, write_ledger
from glaucofed_clients.site import Site
from glaucofed_common.errors import Refusal
from glaucofed_common.messages import Array, Instruction

History = tuple[tuple[float, float, int], ...]


class Mechanism:
    """Noise for a task of `steps` steps in all, each over a `rate` share of the patients."""

    def __init__(self, site: Site, instruction: Instruction, *, steps: int, rate: float, clip: float = 1.0) -> None:
        if instruction.privacy is None:
            raise ValueError("this instruction asks for no differential privacy")
        self.site, self.rate, self.clip, self.delta = site, rate, clip, instruction.privacy.delta
        self.noise = _noise_multiplier(instruction.privacy.epsilon, self.delta, rate, steps)
        self._paid = 0

    def charge(self, steps: int) -> None:
        """Enter steps in the ledger before they are taken. A step that is then lost stays paid."""
        policy = self.site.policy
        budget = policy.budget or (policy.privacy.epsilon if policy.privacy else math.inf)
        spent = Counter({(noise, rate): count for noise, rate, count in read_ledger(self.site).history})
        spent[self.noise, self.rate] += steps
        history = tuple((noise, rate, count) for (noise, rate), count in spent.items())
        epsilon = _epsilon(history, self.delta)
        if epsilon > budget:
            raise BudgetSpent(f"this site's privacy budget of epsilon {budget:g} is spent")
        write_ledger(self.site, Ledger(history=history, epsilon=epsilon, delta=self.delta))
        self._paid += steps

    def sample(self, patients: int) -> Array:
        """The indices of this step's patients, each drawn independently."""
        return np.flatnonzero(_uniform(patients) < self.rate)

    def generator(self) -> np.random.Generator:
        """For a trainer's other draws. A stream from the run's seed would let one patient shift those of all others."""
        return np.random.default_rng((_uniform(3) * 2**52).astype(np.uint64))

    def clipped_sum(self, per_patient: ArrayLike) -> Array:
        """(patients, D) to (D,). No patient moves it by more than `clip`, whatever their number of visits."""
        rows = np.nan_to_num(np.asarray(per_patient), nan=0, posinf=0, neginf=0)
        return np.asarray(self.clip / np.maximum(np.linalg.norm(rows, axis=1), self.clip) @ rows)

    def noised_sum(self, per_patient: ArrayLike) -> Array:
        if self._paid < 1:
            raise ValueError("this step was not charged to the privacy budget")
        self._paid -= 1
        total = self.clipped_sum(per_patient)
        return np.asarray(total + self.noise * self.clip * ndtri(_uniform(total.size)), dtype=np.float32)


def _uniform(count: int) -> Array:
    """In (0, 1), from the system's randomness: the run's seed must not predict it."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2.0**52


@lru_cache
def _noise_multiplier(epsilon: float, delta: float, rate: float, steps: int) -> float:
    with warnings.catch_warnings(action="ignore"):  # Opacus warns while it tries extreme values
        try:
            noise = get_noise_multiplier(
                target_epsilon=epsilon, target_delta=delta, sample_rate=rate, steps=steps, accountant="rdp"
            )
        except ValueError:
            raise Refusal(f"no amount of noise reaches epsilon {epsilon:g}; ask for 0.2 or more") from None
    return float(noise)


@lru_cache
def _epsilon(history: History, delta: float) -> float:
    accountant = RDPAccountant()
    accountant.history = list(history)
    with warnings.catch_warnings(action="ignore"):
        return float(accountant.get_epsilon(delta))
