"""What travels between the server and a site: a JSON header and at most two safetensors blobs."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from flwr.app import ConfigRecord, RecordDict
from safetensors.numpy import load

from glaucofed_common import PROTOCOL
from glaucofed_common.config import Strict
from glaucofed_common.messages import Array, Arrays, Instruction, SumSpec
from glaucofed_common.modelfolder import pack_arrays
from glaucofed_common.policy import Privacy
from glaucofed_common.runfile import AnyTask

MESSAGE_TYPE = "query"
SHARED_BYTES = 2**18


class Topic(StrEnum):
    """What a packet is about. A reply has its request's topic, or one of the last two."""

    HELLO = "hello"
    DESCRIBE = "describe"
    KEYS = "keys"
    SHARES = "shares"
    STEP = "step"
    UNMASK = "unmask"
    NEED_FROZEN = "need_frozen"
    REFUSED = "refused"


@dataclass(frozen=True)
class Packet:
    topic: Topic
    body: Mapping[str, Any] = field(default_factory=dict)
    blob: bytes = b""
    frozen: bytes = b""
    protocol: int = PROTOCOL

    @property
    def header(self) -> str:
        return json.dumps({"protocol": self.protocol, "topic": self.topic, "body": self.body})

    def arrays(self) -> dict[str, Array]:
        return unpack_arrays(self.blob)


def unpack_arrays(blob: bytes) -> dict[str, Array]:
    """In the order of their names, because safetensors gives another order in each process."""
    return dict(sorted(load(blob).items())) if blob else {}


def to_record(packet: Packet) -> RecordDict:
    """Each record costs a request per hop, so small packets are one. Large blobs get their own, which Flower names by
    its content and so uploads once for all sites."""
    blobs = {"blob": packet.blob, "frozen": packet.frozen}
    if len(packet.blob) + len(packet.frozen) < SHARED_BYTES:
        return RecordDict({"packet": ConfigRecord({"header": packet.header, **blobs})})
    return RecordDict({"packet": ConfigRecord({"header": packet.header}), "blobs": ConfigRecord({**blobs})})


def from_record(content: RecordDict) -> Packet:
    """Raises KeyError, TypeError or ValueError where the record is not a packet."""
    record: Mapping[str, Any] = {key: value for part in content.config_records.values() for key, value in part.items()}
    header = json.loads(record["header"])
    return Packet(Topic(header["topic"]), dict(header["body"]), record["blob"], record["frozen"], header["protocol"])


class Brief(Strict):
    """The task that a request belongs to."""

    task: AnyTask
    privacy: Privacy | None


class Header(Brief):
    """An instruction without its arrays."""

    seed: int
    step: str
    round: int
    values: dict[str, Any]
    sums: dict[str, SumSpec]
    final: bool
    synthetic: bool


def instruction_packet(instruction: Instruction, frozen_hash: str | None) -> Packet:
    header = {name: getattr(instruction, name) for name in Header.model_fields}
    header |= Brief(task=instruction.task, privacy=instruction.privacy).model_dump(mode="json")
    header["sums"] = {name: asdict(spec) for name, spec in instruction.sums.items()}
    return Packet(Topic.STEP, {"instruction": header, "frozen": frozen_hash}, pack_arrays(instruction.arrays))


def read_instruction(packet: Packet, frozen: Arrays) -> Instruction:
    header = Header.model_validate(packet.body["instruction"])
    return Instruction(**dict(header), arrays=packet.arrays(), frozen=frozen)
