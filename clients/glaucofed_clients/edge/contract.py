"""The topics of the device contract, and the two forms of its payloads: protobuf and its JSON mapping."""

import json
import re
from collections import Counter
from typing import Any, NoReturn, cast

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from glaucofed_common.catalogue import CATALOGUE
from glaucofed_common.errors import InputError, suggest

ROOT = "glaucofed/v1"
READINGS, STATUS, RECEIPTS = "readings", "status", "receipts"
MAX_PAYLOAD = 32 << 20  # bytes
MAX_SEQUENCE = 2**53  # up to here, every JSON reader counts exactly

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?[ \t\r\n]*[{\[]")
_CONTROL = re.compile(rb"[\x00-\x08]")


def device_topic(device: str, kind: str) -> str:
    return f"{ROOT}/devices/{device}/{kind}"


def model_topic(task: str) -> str:
    return f"{ROOT}/models/{task}"


def is_json(payload: bytes) -> bool:
    return _JSON_START.match(payload) is not None


def is_text(payload: bytes) -> bool:
    """Whether its sender wants an answer in JSON. The binary form holds a control character: its first field's tag."""
    return is_json(payload) or not _CONTROL.search(payload)


def encode(message: Message, *, as_json: bool = False) -> bytes:
    if not as_json:
        return message.SerializeToString()
    fields = json_format.MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
    return json.dumps(fields).encode()


def decode(payload: bytes, into: Message) -> None:
    """Fill `into` from either form. After an `InputError`, it holds those fields of a JSON object that were right."""
    if is_json(payload):
        _decode_json(payload, into)
        return
    try:
        into.ParseFromString(payload)
    except DecodeError:
        into.Clear()
        raise InputError(
            f"the payload is neither a protobuf {into.DESCRIPTOR.name} nor a JSON object in UTF-8"
        ) from None


def _decode_json(payload: bytes, into: Message) -> None:
    try:
        fields = json.loads(
            payload.decode("utf-8-sig"), object_pairs_hook=_without_repeats, parse_constant=_no_constant
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"the payload is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise InputError("the payload is a JSON list; send each object as a message of its own")
    faults = []
    for key, value in fields.items():
        try:
            json_format.ParseDict(_checked({key: value}, cast(Descriptor, into.DESCRIPTOR)), into)
        except InputError as error:
            faults.append(str(error))
        except json_format.ParseError as error:
            faults.append(f"{key}: {str(error).rpartition(' field: ')[2].rstrip('.'):.200}")
    if faults:
        raise InputError("; ".join(faults[:5]))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r:.70} is repeated")
    return fields


def _no_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number; leave out what was not measured")


def _checked(fields: dict[str, Any], kind: Descriptor) -> dict[str, Any]:
    """Refuse an unknown key with the nearest valid one, and what protobuf would take for something else."""
    checked = {}
    for key, value in fields.items():
        field = kind.fields_by_name.get(key) or kind.fields_by_camelcase_name.get(key)
        if field is None and key in CATALOGUE:
            raise InputError(f'{key}: put it in "values", as {{"name": "{key}", "value": ..., "unit": ...}}')
        if field is None:
            raise InputError(f"unknown key {key!r:.70}; {suggest(key[:70], kind.fields_by_name)}")
        if value is not None:
            checked[key] = _checked_value(value, field)
    return checked


def _checked_value(value: Any, field: FieldDescriptor) -> Any:
    if isinstance(value, bool) and field.type != field.TYPE_BOOL:
        raise InputError(f"{field.name}: cannot be true or false")
    if field.type == field.TYPE_STRING and not isinstance(value, str):
        raise InputError(f"{field.name}: must be text, in quotes")
    if field.enum_type:
        names = field.enum_type.values_by_name
        # Not by number, which some instruments count from 0 and others from 1, starting with either eye.
        if str(value).strip().upper() not in names:
            raise InputError(f"{field.name}: {value!r:.70} is not one of {', '.join(names)}")
        return value.strip().upper()
    if field.message_type and not field.message_type.GetOptions().map_entry:
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            keys = ", ".join(field.message_type.fields_by_name)
            raise InputError(f"{field.name}: must be a list of objects, each with {keys}")
        return [_checked(item, field.message_type) for item in value]
    return value
