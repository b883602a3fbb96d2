"""Readings through a real Mosquitto, while the bridge, the broker and the devices are killed at random.

`python -m benchmarks outage_scores [READINGS [DEVICES [KILLS [SEED]]]]`. The readings are synthetic. Each is a visit
of its own with a value that follows from its number, so the store can be compared with what was recorded.
"""

import logging
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks.brokers import Mosquitto, Role, bridge_process, broker_site, wait_until
from glaucofed_clients.edge import setup
from glaucofed_clients.edge.device import Device, make_reading
from glaucofed_clients.site import Site
from glaucofed_common.files import write_file
from glaucofed_common.processes import end_with_parent

FLEETS = 5  # processes that share the devices
BURST = 20  # readings that a device records at once


def run(readings="100000", devices="50", kills="45", seed="0") -> dict:
    from glaucofed_clients.edge import overview

    names = [f"d{number}" for number in range(int(devices))]
    each, chance, start = int(readings) // len(names), random.Random(int(seed)), time.monotonic()
    victims = [("bridge", "broker", "devices")[turn % 3] for turn in range(int(kills))]
    events = chance.sample([*victims, "overflow"], len(victims) + 1)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        site = broker_site(folder / "site")
        for name in names:
            setup.add_device(site, name, folder / name)
        write_file(folder / "quota", "0")
        broker = stack.enter_context(Mosquitto(site, queue=each * len(names) // len(events) // 3))
        bridge = stack.enter_context(bridge_process(site))
        groups = [names[first::FLEETS] for first in range(min(FLEETS, len(names)))]
        fleets = [stack.enter_context(Role(__name__, folder, *group)) for group in groups]
        for process in bridge, *fleets:
            process.listen()

        def stored() -> int:
            return sum(state.stored for state in overview.devices(site))

        unsettled_kills = 0
        for turn, event in enumerate(events, 1):
            quota = each * turn // len(events)  # each event has its share of the readings
            if event == "overflow":
                before = broker.overflows()  # now, since Mosquitto logs one overflow until the bridge is back
                bridge.kill()
                _revive(bridge)  # so that the broker knows its session, whatever was killed last
                bridge.kill()
                _release(folder, quota, broker.overflows, before)
                _revive(bridge)
                continue
            _release(folder, quota, stored, stored())
            time.sleep(chance.uniform(0, 0.1))
            victim = {"bridge": bridge, "broker": broker, "devices": chance.choice(fleets)}[event]
            victim.kill()
            unsettled_kills += stored() < quota * len(names)
            _revive(victim)
        total = each * len(names)
        wait_until(lambda: stored() >= total, 300, "every reading", pause=0.2)
        write_file(folder / "quota", "end")
        for fleet in fleets:
            fleet.listen()  # its outboxes are empty
        states = overview.devices(site)
        return {
            "readings": total,
            "devices": len(names),
            "kills": dict(Counter(victims)),
            "kills_with_readings_under_way": unsettled_kills,
            "overflows": broker.overflows(),
            "stored": sum(state.stored for state in states),
            "quarantined": sum(state.quarantined for state in states),
            "missing": sum(state.missing + state.lost for state in states),
            **_compare(site, names, each),
            "seconds": round(time.monotonic() - start),
        }


def _revive(victim: Role | Mosquitto) -> None:
    victim.start()
    if isinstance(victim, Role):
        victim.listen()


def _release(folder: Path, quota: int, count, before: int) -> None:
    """Let each device record up to `quota` readings, and wait for `count` to rise above `before`."""
    write_file(folder / "quota", str(quota))
    wait_until(lambda: count() > before, 120, count.__name__)


def _patient_and_iop(name: str, number: int) -> tuple[str, float]:
    return f"{name}-{number}", 10 + int(name[1:]) / 100 + number % 2999 / 100


def _compare(site: Site, names: list[str], each: int) -> dict:
    patients, values = zip(*(_patient_and_iop(name, number) for name in names for number in range(each)), strict=True)
    exams = site.store.exams()
    recorded = Counter(zip(site.store.pseudonyms(patients), values, strict=True))
    found = Counter(zip(exams["patient"], exams["iop"], strict=True))
    return {"absent": (recorded - found).total(), "extra": (found - recorded).total()}


def _fleet(folder: Path, *names: str) -> None:
    with ExitStack() as stack:
        devices = [stack.enter_context(Device(folder / name, "Simulated tonometer")) for name in names]
        print(flush=True)
        while (quota := (folder / "quota").read_text()) != "end":
            for device in devices:
                numbers = range(device.recorded, min(device.recorded + BURST, int(quota)))
                if made := [_patient_and_iop(device.name, number) for number in numbers]:
                    device.record(*(make_reading(who, {"iop": (iop, "mmHg")}, eye="right") for who, iop in made))
            time.sleep(0.02)
        for device in devices:
            device.flush(60)
    print(flush=True)


if __name__ == "__main__":
    end_with_parent()
    logging.disable(logging.WARNING)  # outages are expected
    _fleet(Path(sys.argv[1]), *sys.argv[2:])
