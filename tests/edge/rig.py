"""Readings and devices for tests."""

import json

from glaucofed_clients.edge import setup
from glaucofed_clients.edge.contract import READINGS, STATUS, decode, encode
from glaucofed_clients.edge.device import Device, make_reading
from glaucofed_clients.edge.ledger import Arrival
from glaucofed_common.proto.device_pb2 import Receipt, Status


def json_reading(sequence=1, **changes):
    """A tonometer's reading in the JSON form. A change to None leaves the key out."""
    fields = {
        "sequence": sequence,
        "id": f"r{sequence}",
        "patient": "MRN-4711",
        "eye": "RIGHT",
        "taken_at": "2025-03-14T09:30:00",
        "device_model": "Acme T1",
        "values": values(iop=(18, "mmHg")),
    }
    return json.dumps({key: value for key, value in (fields | changes).items() if value is not None}).encode()


def values(**given):
    return [{"name": name, "value": value, "unit": unit} for name, (value, unit) in given.items()]


def send(intake, *payloads, device="tono"):
    """Hand readings to the bridge's intake, and give the receipt."""
    return _receipt(intake.take([Arrival(device, READINGS, payload) for payload in payloads]), device)


def report(intake, device="tono", **status):
    return _receipt(intake.take([Arrival(device, STATUS, encode(Status(**status)))]), device)


def _receipt(receipts, device):
    receipt = Receipt()
    decode(receipts.get(device, b""), receipt)
    return receipt


def enrol(site, name="tono"):
    """The folder of a device, which is added on first use."""
    folder = site.folder.parent / name
    if not folder.exists():
        setup.add_device(site, name, folder)
    return folder


def device(site, name="tono"):
    return Device(enrol(site, name), "Acme T1")


def pressures(count, first=0):
    """One reading for each of `count` patients."""
    numbers = range(first, first + count)
    return [make_reading(f"P{number}", {"iop": (10 + number % 50, "mmHg")}, eye="left") for number in numbers]
