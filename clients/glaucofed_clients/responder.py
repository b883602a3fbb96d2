"""Turns each request into its reply. Every reply is audited here, and no exception's text gets past."""

import hashlib
import pkgutil
import re
import secrets
import traceback
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from glaucofed_clients import exit as gate
from glaucofed_clients.audit import AuditLog
from glaucofed_clients.ledger import BudgetSpent, read_ledger
from glaucofed_clients.masker import Masker
from glaucofed_clients.nodes.base import Node
from glaucofed_clients.site import Site
from glaucofed_common import PROTOCOL, __version__, wire
from glaucofed_common.errors import Refusal
from glaucofed_common.files import write_file
from glaucofed_common.masking import Advert
from glaucofed_common.messages import Arrays, Instruction, Update
from glaucofed_common.modelfolder import pack_arrays
from glaucofed_common.results import RESULTS
from glaucofed_common.runfile import Task
from glaucofed_common.wire import Packet, Topic


class Responder:
    def __init__(self, site: Site, *, durable: bool = True) -> None:
        self.site = site
        self._audit = AuditLog(site, durable)
        self._masker = Masker(site)
        self._nodes: dict[str, Node] = {}
        self._frozen: dict[str, Arrays] = {}

    def respond(self, request: Packet) -> Packet:
        facts: dict[str, Any] = {"request": request.topic}
        try:
            reply = self._answer(request, facts)
        except Refusal as refusal:
            reply = Packet(Topic.REFUSED, {"cause": str(refusal)})
        except Exception:
            reply = Packet(Topic.REFUSED, {"cause": f"it failed; entry {self._log_error()} of its errors.log says why"})
        content = hashlib.sha256(reply.header.encode())
        content.update(reply.blob)
        facts |= {"reply": reply.topic, "bytes": len(reply.header) + len(reply.blob), "sha256": content.hexdigest()}
        if reply.topic in (Topic.REFUSED, Topic.DESCRIBE):
            facts["sent"] = reply.body
        self._audit.append(facts)
        return reply

    def node(self, task: Task) -> Node:
        if task.kind.node not in self._nodes:
            self._nodes[task.kind.node] = pkgutil.resolve_name(task.kind.node)(self.site)
        return self._nodes[task.kind.node]

    def instruction(self, request: Packet) -> Instruction | None:
        """A step's instruction, or None if the server has yet to send its frozen arrays."""
        frozen = self._frozen_arrays(request)
        return None if frozen is None else wire.read_instruction(request, frozen)

    def _answer(self, request: Packet, facts: dict[str, Any]) -> Packet:
        if request.protocol != PROTOCOL:
            raise Refusal(
                f"it runs glaucofed {__version__} with protocol {PROTOCOL}, and the server uses protocol "
                f"{request.protocol}; install the same release on both"
            )
        body = request.body
        match request.topic:
            case Topic.HELLO:
                answer: dict[str, Any] = {"site": self.site.name}
            case Topic.DESCRIBE:
                brief = wire.Brief.model_validate(body)
                privacy = gate.admit(self.site.policy, brief.task, brief.privacy)
                facts["task"] = brief.task.name
                if brief.task.derive:
                    pkgutil.resolve_name(brief.task.derive)(self.site)
                answer = gate.describe(self.site, self._masker.signing_key, bool(privacy)).model_dump(mode="json")
            case Topic.KEYS:
                answer = self._masker.advertise(body["session"]).model_dump()
            case Topic.SHARES:
                adverts = {name: Advert.model_validate(advert) for name, advert in body["adverts"].items()}
                answer = self._masker.share(body["session"], adverts)
            case Topic.UNMASK:
                answer = self._masker.reveal(body["session"], body["answered"])
            case Topic.STEP:
                return self._step(request, facts)
            case _:
                raise Refusal("this is not a request")
        return Packet(request.topic, answer)

    def _step(self, request: Packet, facts: dict[str, Any]) -> Packet:
        policy, masks = self.site.policy, request.body.get("masking")
        asked = wire.Header.model_validate(request.body["instruction"])
        task = asked.task
        facts |= {"task": task.name, "step": asked.step, "round": asked.round, "masked": bool(masks)}
        privacy = gate.admit(policy, task, asked.privacy, asked.round)
        if policy.require_masking and asked.sums and not masks:
            raise Refusal("this site's policy requires masking, which needs three sites and the plain mean")
        instruction = self.instruction(request)
        if instruction is None:
            return Packet(Topic.NEED_FROZEN)
        instruction = replace(instruction, privacy=privacy)

        update, notice = self._update(instruction)
        if instruction.final:
            write_file(self.site.results_file(task.name), RESULTS.dump_json(update.results))

        release = gate.release(policy, instruction, update)
        if masks:
            self._masker.mask(masks["session"], masks["sealed"], release.words)
        sums = sorted({name.split("/")[0] for name in instruction.sums})
        facts |= {"sums": sums, "results": len(release.results), "withheld": release.withheld}
        facts["protected"] = [str(name) for name in request.body.get("protected", ())]
        body = {"results": RESULTS.dump_python(release.results, mode="json"), "notice": notice}
        if privacy:
            body["epsilon"] = facts["epsilon"] = read_ledger(self.site).epsilon
        return Packet(Topic.STEP, body, pack_arrays(release.words))

    def _update(self, instruction: Instruction) -> tuple[Update, str | None]:
        """The node's answer, and why it adds nothing if the privacy budget has run out in the course of the task."""
        try:
            update = self.node(instruction.task).answer(instruction)
        except BudgetSpent as spent:
            if instruction.round <= 1:
                raise
            return Update(), str(spent)  # what was paid for so far still becomes a model
        return replace(update, sums={}) if self.site.name in instruction.task.holdout else update, None

    def _frozen_arrays(self, request: Packet) -> Arrays | None:
        """The arrays that the request names by hash, or None if the server has yet to send them."""
        name = request.body["frozen"]
        if name is None:
            return {}
        if not re.fullmatch("[0-9a-f]{64}", name) or (
            request.frozen and hashlib.sha256(request.frozen).hexdigest() != name
        ):
            raise Refusal("the frozen weights do not match their hash")
        if name not in self._frozen:
            path = self.site.cache / "frozen" / name
            if request.frozen:
                write_file(path, request.frozen)
            if not path.exists():
                return None
            self._frozen = {name: wire.unpack_arrays(path.read_bytes())}
        return self._frozen[name]

    def _log_error(self) -> str:
        reference, path = secrets.token_hex(4), self.site.folder / "errors.log"
        path.touch(mode=0o600)
        with path.open("a", encoding="utf-8") as log:
            log.write(f"{reference} {datetime.now(UTC):%F %T}\n{traceback.format_exc()}\n")
        return reference
