"""One round: an instruction goes out, replies are checked, and only their total comes back."""

import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from safetensors import SafetensorError

from glaucofed_common import fixedpoint, masking
from glaucofed_common.errors import Failure
from glaucofed_common.masking import Advert
from glaucofed_common.messages import Arrays, Instruction
from glaucofed_common.results import RESULTS, Results
from glaucofed_common.wire import Packet, Topic
from glaucofed_server.exchange import CAUSE_LENGTH, Exchange
from glaucofed_server.plans.base import Totals
from glaucofed_server.screening import outliers

Reply = TypeVar("Reply")
Value = TypeVar("Value")


class RoundFailed(Failure):
    """Too few sites answered, or their total is wrong."""


class MasksLost(RoundFailed):
    """The quorum is there, but too many sites left after sending their keys. Those that stayed can start again."""


@dataclass(frozen=True)
class Answer:
    words: Arrays
    results: Results
    epsilon: float | None


@dataclass
class Round:
    exchange: Exchange
    instruction: Instruction
    request: Packet
    frozen: bytes
    quorum: int
    causes: dict[str, str] = field(default_factory=dict)  # why a site is missing from the total
    answers: dict[str, Answer] = field(default_factory=dict)
    _threshold: int = 0

    def plain(self, sites: Collection[str]) -> Totals:
        """Each site's terms are screened before any is added."""
        specs = self.instruction.sums
        self._step(dict.fromkeys(sites, self.request))
        terms = self._keep(self.answers, lambda _, answer: fixedpoint.decode(answer.words, specs, sites=1))
        for site in outliers(terms):
            self.causes[site] = "its update is far larger than the other sites'"
            del terms[site]
        self._require(terms)
        self.answers = {site: self.answers[site] for site in terms}
        totals = self._totals(self._added())
        return totals if self.instruction.task.aggregation == "mean" else replace(totals, terms=terms)

    def masked(self, signing_keys: Mapping[str, str], protected: list[str]) -> Totals:
        """Four exchanges. The server sees masked words, and the shares that remove the masks from their total alone.

        `protected` names the biomarkers that enough sites hold for masks to hide their terms; sites audit it.
        """
        try:
            return self._masked(signing_keys, protected)
        except MasksLost:
            return self._masked({site: key for site, key in signing_keys.items() if site not in self.causes}, protected)

    def _masked(self, signing_keys: Mapping[str, str], protected: list[str]) -> Totals:
        session = secrets.token_hex(16)

        def read_advert(site: str, packet: Packet) -> Advert:
            advert = Advert.model_validate(packet.body)
            if advert.signing_key != signing_keys[site] or not advert.is_signed(session, site):
                raise ValueError
            return advert

        self.quorum, self._threshold = max(self.quorum, 2), 0
        adverts = self._ask(dict.fromkeys(signing_keys, Packet(Topic.KEYS, {"session": session})), read_advert)
        self._threshold = masking.threshold(len(adverts))

        request = Packet(Topic.SHARES, {"session": session, "adverts": {s: a.model_dump() for s, a in adverts.items()}})
        sealed = self._ask(
            dict.fromkeys(adverts, request),
            lambda site, packet: {peer: str(packet.body[peer]) for peer in adverts if peer != site},
        )

        requests = {}
        for site in sealed:
            masks = {
                "session": session,
                "sealed": {peer: boxes[site] for peer, boxes in sealed.items() if peer != site},
            }
            requests[site] = replace(self.request, body={**self.request.body, "masking": masks, "protected": protected})
        self._step(requests)

        request = Packet(Topic.UNMASK, {"session": session, "answered": list(self.answers)})
        shares = self._ask(
            dict.fromkeys(self.answers, request), lambda _, packet: {site: str(packet.body[site]) for site in sealed}
        )
        return self._totals(self._unmasked(session, adverts, sealed, shares))

    def _unmasked(
        self,
        session: str,
        adverts: Mapping[str, Advert],
        masked: Collection[str],
        shares: Mapping[str, Mapping[str, str]],
    ) -> Arrays:
        places, total = masking.positions(adverts), self._added()
        factors = masking.lagrange({site: places[site] for site in shares})
        for site in masked:
            try:
                secret = masking.rebuild({holder: held[site] for holder, held in shares.items()}, factors)
            except (OverflowError, ValueError):
                raise RoundFailed(f"a site sent a wrong masking share of '{site}'") from None
            if site in self.answers:
                masking.add_mask(total, bytes.fromhex(secret), -1)
            else:  # what the missing site would have added cancels what its peers did add
                masking.add_pair_masks(total, site, secret, {peer: adverts[peer] for peer in self.answers}, session)
        return total

    def _step(self, requests: Mapping[str, Packet]) -> None:
        def read(site: str, packet: Packet) -> Answer:
            if notice := packet.body.get("notice"):
                self.causes[site] = str(notice)[:CAUSE_LENGTH]
            words, epsilon = packet.arrays(), packet.body.get("epsilon")
            fixedpoint.check_layout(words, self.instruction.sums)
            return Answer(words, RESULTS.validate_python(packet.body["results"]), epsilon and float(epsilon))

        self.answers = self._ask(requests, read)

    def _ask(self, requests: Mapping[str, Packet], read: Callable[[str, Packet], Value]) -> dict[str, Value]:
        needed = max(self.quorum, self._threshold)
        replies = self.exchange.ask(requests, needed, frozen=self.frozen, insist=self.instruction.final)
        self.causes |= replies.causes
        values = self._keep(replies.packets, read)
        self._require(values)
        return values

    def _keep(self, replies: Mapping[str, Reply], read: Callable[[str, Reply], Value]) -> dict[str, Value]:
        values = {}
        for site, reply in replies.items():
            try:
                values[site] = read(site, reply)
            except fixedpoint.OutOfRange as error:
                self.causes[site] = f"its reply was refused: {error}"
            except (KeyError, TypeError, ValueError, SafetensorError):
                self.causes[site] = "its reply was refused: it is malformed or not signed"
        return values

    def _require(self, sites: Collection[str]) -> None:
        if len(sites) < self.quorum:
            raise RoundFailed(f"{len(sites)} sites answered, and the quorum is {self.quorum}")
        if len(sites) < self._threshold:
            raise MasksLost(f"{len(sites)} sites answered, and removing the masks takes {self._threshold}")

    def _added(self) -> Arrays:
        total = fixedpoint.zeros(self.instruction.sums)
        for answer in self.answers.values():
            fixedpoint.add(total, answer.words)
        return total

    def _totals(self, words: Arrays) -> Totals:
        try:
            sums = fixedpoint.decode(words, self.instruction.sums, len(self.answers))
        except fixedpoint.OutOfRange as error:
            raise RoundFailed(f"the total was refused: {error}") from None
        return Totals(sums, {site: answer.results for site, answer in self.answers.items()})
