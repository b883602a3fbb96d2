"""What the server asks of a site, and what a site may answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import Name, Strict
from glaucofed_common.policy import Privacy
from glaucofed_common.results import Results
from glaucofed_common.runfile import Task

Array = NDArray[Any]
Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class SumSpec:
    """The shape of a sum, and the range of one site's term. The range sets the fixed-point step.

    The step is the larger end of the range over 2**54, or over 2**22 with 32 bits.
    """

    shape: tuple[int, ...]
    low: float
    high: float
    bits: Literal[32, 64] = 64


@dataclass(frozen=True)
class Instruction:
    """One step of a task. A node's answer depends on this and on the store alone, so a restart changes nothing."""

    task: Task
    seed: int
    step: str
    round: int = 0
    values: Mapping[str, Any] = field(default_factory=dict)  # anything that JSON holds
    arrays: Arrays = field(default_factory=dict)  # sent with every instruction
    frozen: Arrays = field(default_factory=dict)  # sent to a site once; pass the same mapping object each time
    sums: Mapping[str, SumSpec] = field(default_factory=dict)  # the sums that the server expects
    final: bool = False  # the step that scores and keeps the model; held-out sites get this one only
    privacy: Privacy | None = None  # at a site: the stricter of the run's and the policy's
    synthetic: bool = False

    def rng(self, *purpose: int) -> np.random.Generator:
        """Randomness for initialisation and batching: fixed by the seed and the round."""
        return np.random.default_rng([self.seed, self.round, *purpose])


@dataclass(frozen=True)
class Sum:
    """One site's term of a sum. Entries over too few patients leave as zero."""

    values: ArrayLike
    patients: ArrayLike  # distinct patients behind each entry; broadcasts to `values`
    noised: bool = False  # covered by the privacy budget; under differential privacy nothing else leaves


@dataclass(frozen=True)
class Update:
    """A node's answer, before the exit applies the policy. A sum that is left out counts as zero."""

    sums: Mapping[str, Sum] = field(default_factory=dict)
    results: Results = field(default_factory=dict)


class Holdings(Strict):
    """What a site says of itself before each task. It holds names, and no values."""

    site: Name
    kinds: tuple[str, ...]  # of table, photo, angiogram, vessel_mask
    biomarkers: dict[str, Biomarker]  # those that the policy allows and that enough patients have
    patients: int | None  # None where it is withheld
    findings: tuple[tuple[str, str], ...] = ()  # (kind, biomarker or role)
    signing_key: str
    synthetic: bool = False  # simulated devices have written to its store
