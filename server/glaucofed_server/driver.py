"""Drives one task: finds its sites, then turns its plan's instructions into checkpointed rounds."""

import hashlib
import itertools
import pkgutil
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from glaucofed_common import wire
from glaucofed_common.errors import Failure
from glaucofed_common.masking import PROTECTING_SITES
from glaucofed_common.messages import Arrays, Holdings, Instruction
from glaucofed_common.modelfolder import pack_arrays
from glaucofed_common.results import Results, nest
from glaucofed_common.runfile import Run, Task
from glaucofed_common.wire import Packet, Topic
from glaucofed_server.checkpoints import Checkpoints, Minutes
from glaucofed_server.events import Events, announce
from glaucofed_server.exchange import Exchange
from glaucofed_server.plans.base import Consortium, Outcome, Plan, Totals
from glaucofed_server.rounds import Round, RoundFailed

TRIES = 3


@dataclass
class Driver:
    run: Run
    task: Task
    exchange: Exchange
    checkpoints: Checkpoints
    events: Events
    _holdings: dict[str, Holdings] = field(default_factory=dict)
    _tries: dict[str, int] = field(default_factory=dict)  # per site that has not joined: how often it is still asked
    _frozen: tuple[Arrays, bytes, str | None] = ({}, b"", None)  # the latest frozen arrays, packed, and their hash
    _history: list[dict[str, Any]] = field(default_factory=list)
    _problems: list[dict[str, Any]] = field(default_factory=list)
    _results: dict[str, Results] = field(default_factory=dict)
    _epsilon: dict[str, float] = field(default_factory=dict)
    _mixed: list[int] = field(default_factory=list)  # per round that had sums: the sites under its masks

    def drive(self, earlier: Mapping[str, Outcome]) -> Outcome:
        founders = self._founders()
        run = self.run.model_copy(update={"synthetic": self._synthetic()})
        consortium = Consortium(run, self.task, founders, earlier)
        plan: Plan = pkgutil.resolve_name(self.task.kind.plan)(self.task, consortium)
        try:
            instruction = next(plan)
            for index in itertools.count(1):
                instruction = plan.send(self._round(index, instruction))
        except StopIteration as stop:
            outcome: Outcome = stop.value
        return outcome

    def record(self) -> dict[str, Any]:
        """What `results.json` holds of this task, whether or not it succeeded."""
        fewest = min(self._mixed, default=0)
        masked, protected = fewest > 0, self._widely_held() if fewest >= PROTECTING_SITES else []
        return {
            "node": self.task.node,
            "model": self.task.model,
            "synthetic": self._synthetic(),
            "rounds": len(self._history),
            "history": self._history,
            "problems": self._problems,
            "holdings": {
                name: site.model_dump(mode="json", include={"kinds", "patients", "findings"})
                | {"biomarkers": list(site.biomarkers)}
                for name, site in self._holdings.items()
            },
            "protection": {
                "masked": masked,
                "protected": protected,
                "exposed": sorted(self._holders().keys() - protected),
            },
            "epsilon": self._epsilon,
            "sites": {site: nest(results) for site, results in self._results.items()},
        }

    def _contributors(self) -> dict[str, Holdings]:
        return {name: site for name, site in sorted(self._holdings.items()) if name not in self.task.holdout}

    def _synthetic(self) -> bool:
        return self.run.synthetic or any(site.synthetic for site in self._holdings.values())

    def _holders(self) -> Counter[str]:
        """How many sites hold each biomarker that the task reads."""
        return Counter(name for site in self._contributors().values() for name in self.task.among(site.biomarkers))

    def _widely_held(self) -> list[str]:
        holders = self._holders() if self.task.masks_hide else {}
        return sorted(name for name, count in holders.items() if count >= PROTECTING_SITES)

    def _founders(self) -> dict[str, Holdings]:
        """The sites that the plan is made for. A resumed task keeps those that it began with."""
        names = [site.name for site in self.run.sites]
        if stored := self.checkpoints.read("sites"):
            self._holdings = {name: Holdings.model_validate(site) for name, site in stored.items()}
            self._tries = dict.fromkeys(set(names) - set(stored), TRIES)
            return self._contributors()
        quorum, self._tries = self.run.quorum or len(names) // 2 + 1, dict.fromkeys(names, TRIES)
        self._describe(names, quorum)
        reached = len(names) - len(self._tries.keys() - set(self.exchange.online()))
        if reached < quorum:
            shortfall = f"{reached} sites are online, and the quorum is {quorum}"
            raise Failure(f"task '{self.task.name}' did not start: {shortfall}{self._causes()}")
        if not self._contributors():
            needs = " or ".join(self.task.kind.needs)
            raise Failure(f"task '{self.task.name}' trained nothing: no site offers {needs} data{self._causes()}")
        self.checkpoints.write("sites", {name: site.model_dump(mode="json") for name, site in self._holdings.items()})
        return self._contributors()

    def _describe(self, sites: Collection[str], quorum: int) -> None:
        brief = wire.Brief(task=self.task, privacy=self.run.privacy).model_dump(mode="json")
        replies = self.exchange.ask(dict.fromkeys(sites, Packet(Topic.DESCRIBE, brief)), quorum)
        for name, packet in replies.packets.items():
            try:
                site = Holdings.model_validate(packet.body)
            except ValidationError:
                replies.causes[name] = "its description of itself was refused: it is malformed"
                continue
            del self._tries[name]
            if set(site.kinds) & set(self.task.kind.needs):
                self._holdings[name] = site
            else:
                announce("note", text=f"{self.task.name}: site '{name}' holds no data for this task, and takes no part")
        for name in replies.causes.keys() & set(self.exchange.online()):
            self._tries[name] -= 1
        told = {(problem["site"], problem["cause"]) for problem in self._problems}
        self._note_problems(dict(replies.causes.items() - told), "describe", 0)

    def _round(self, index: int, instruction: Instruction) -> Totals:
        if instruction.frozen and instruction.frozen is not self._frozen[0]:
            blob = pack_arrays(instruction.frozen)
            self._frozen = instruction.frozen, blob, hashlib.sha256(blob).hexdigest()
        request = wire.instruction_packet(instruction, self._frozen[2] if instruction.frozen else None)
        digest = hashlib.sha256(request.header.encode() + request.blob).hexdigest()
        stored = self.checkpoints.read_round(index, digest)
        totals, minutes = stored or self._live_round(instruction, request, digest)

        progress: dict[str, Any] = {"step": instruction.step, "round": instruction.round}
        loss = totals.sums.get("loss")
        if loss is not None and loss[1] > 0:
            progress["loss"] = float(loss[0] / loss[1])
            self._history.append(progress)
        if not stored:
            self.checkpoints.write_round(index, totals, minutes)
            self.events.emit(
                "round", task=self.task.name, **progress, sites=list(totals.results), masked=minutes.masked
            )
        self._note_problems(minutes.causes, instruction.step, instruction.round, quietly=bool(stored))
        self._epsilon |= minutes.epsilon
        self._mixed += [len(totals.results) if minutes.masked else 0] if instruction.sums else []
        if instruction.final:
            self._results |= totals.results
            self.checkpoints.write_final(request)
        return totals

    def _live_round(self, instruction: Instruction, request: Packet, digest: str) -> tuple[Totals, Minutes]:
        if late := [name for name, tries in self._tries.items() if tries and name in self.exchange.online()]:
            self._describe(late, 0)
        contributors = self._contributors()
        sites = self._holdings if instruction.final else contributors
        quorum = min(self.run.quorum or len(contributors) // 2 + 1, len(contributors))
        usual = len(sites) > 1 and len(sites) + len(self._tries) >= PROTECTING_SITES  # absent sites count too
        masked = bool(instruction.sums) and (usual if self.run.masking is None else self.run.masking)

        keys = {name: site.signing_key for name, site in sites.items()}
        current = Round(self.exchange, instruction, request, self._frozen[1], quorum)
        try:
            totals = current.masked(keys, self._widely_held()) if masked else current.plain(sites)
        except RoundFailed as error:
            self._note_problems(current.causes, instruction.step, instruction.round)
            raise Failure(f"task '{self.task.name}' stopped at '{instruction.step}': {error}{self._causes()}") from None
        epsilon = {site: answer.epsilon for site, answer in current.answers.items() if answer.epsilon is not None}
        return totals, Minutes(
            instruction=digest, results=dict(totals.results), causes=current.causes, masked=masked, epsilon=epsilon
        )

    def _note_problems(self, causes: Mapping[str, str], step: str, number: int, quietly: bool = False) -> None:
        for site, cause in sorted(causes.items()):
            self._problems.append({"site": site, "step": step, "round": number, "cause": cause})
            if not quietly:
                self.events.emit("problem", task=self.task.name, **self._problems[-1])

    def _causes(self) -> str:
        latest = {problem["site"]: problem["cause"] for problem in self._problems}
        return "".join(f"\n  {site}: {cause}" for site, cause in latest.items())
