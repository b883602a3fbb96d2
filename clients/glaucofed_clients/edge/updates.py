"""A model as one message, and back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from safetensors import SafetensorError
from safetensors.numpy import load

from glaucofed_clients.edge.contract import decode
from glaucofed_clients.edge.vetting import Rules
from glaucofed_common.config import parse
from glaucofed_common.errors import InputError
from glaucofed_common.files import check_format
from glaucofed_common.modelfolder import FORMAT, Card, Model, pack_arrays
from glaucofed_common.preferences import Preference
from glaucofed_common.proto.device_pb2 import ModelUpdate, Reading
from glaucofed_common.scoring import score


@dataclass(frozen=True)
class Update:
    version: int
    model: Model | None  # None once the site has withdrawn it
    rules: Rules = field(default_factory=Rules)
    origin: str = ""  # of the site that counts the versions

    def supersedes(self, present: "Update | None") -> bool:
        return present is None or self.origin != present.origin or self.version > present.version

    def risk(self, readings: Sequence[Reading]) -> float | None:
        """The risk for one eye's readings, after the checks that the site applies. None if nothing usable is left."""
        values: dict[str, float] = {}
        for reading in readings:
            values |= self.rules.usable(reading)
        return score(self.model, values) if self.model else None

    def without_preference(self) -> "Update":
        """The same weights with the empty preference, to show what the preference changes."""
        if self.model is None:
            return self
        card = self.model.card.model_copy(update={"preference": Preference()})
        return replace(self, model=Model(card, self.model.weights))


def pack(update: Update) -> bytes:
    message = ModelUpdate(version=update.version, format=FORMAT, origin=update.origin)
    if update.model:
        message.card = update.model.card.model_dump_json()
        message.weights = pack_arrays(update.model.weights)
        message.rules = update.rules.model_dump_json(exclude_none=True)
    return message.SerializeToString()


def unpack(payload: bytes) -> Update:
    message = ModelUpdate()
    decode(payload, message)
    check_format(message.format, FORMAT, "the model message")
    if not message.card:
        return Update(message.version, None, origin=message.origin)
    try:
        card = parse(Card, json.loads(message.card), "the model's card")
        rules = parse(Rules, json.loads(message.rules), "the model's rules")
        return Update(message.version, Model(card, load(message.weights)), rules, message.origin)
    except (ValueError, SafetensorError) as error:
        raise InputError(f"the model message is damaged ({error})") from None
