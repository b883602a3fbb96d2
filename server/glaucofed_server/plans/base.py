"""What a plan is: a generator that yields an instruction, is sent that round's totals, and returns its outcome.

A plan is deterministic and touches neither the network nor the run's folder. The controller can therefore resume it by
sending it the checkpointed totals again, and the plan cannot tell simulation from deployment.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.messages import Arrays, Holdings, Instruction
from glaucofed_common.modelfolder import Model
from glaucofed_common.results import Results
from glaucofed_common.runfile import Run, Task


@dataclass(frozen=True)
class Totals:
    sums: Arrays  # float64, one per sum that the instruction named
    results: Mapping[str, Results]  # per site that answered
    terms: Mapping[str, Arrays] = field(default_factory=dict)  # per site; only for median and trimmed mean


@dataclass(frozen=True)
class Outcome:
    model: Model | None  # None for a study that keeps no model
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON, placed in `results.json` under the task


Value = TypeVar("Value")
Steps = Generator[Instruction, Totals, Value]
Plan = Steps[Outcome]


@dataclass(frozen=True)
class Consortium:
    """What a plan knows when it starts."""

    run: Run
    task: Task
    sites: Mapping[str, Holdings]  # those that contribute: no held-out site is here
    earlier: Mapping[str, Outcome]  # the tasks before this one

    @property
    def biomarkers(self) -> dict[str, Biomarker]:
        """All that any site holds, sorted by name."""
        return dict(sorted({n: b for site in self.sites.values() for n, b in site.biomarkers.items()}.items()))

    def instruct(self, step: str, **fields: Any) -> Instruction:
        """An instruction for this task. `fields` are those of `Instruction`."""
        run = self.run
        return Instruction(self.task, run.seed, step, privacy=run.privacy, synthetic=run.synthetic, **fields)
