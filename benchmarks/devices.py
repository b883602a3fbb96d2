"""The device library against a running site, through Mosquitto with TLS, at a usual size and at ten times that.

Each job runs in a device's own process, on synthetic readings, until the site has confirmed them. Its baseline is the
least that the job needs, with no site: see each one. Last, readings are sent while the site trains an MLP.
"""

import io
import json
import sqlite3
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.brokers import Mosquitto, Role, bridge_process, broker_site, peak_mb
from benchmarks.timing import seconds
from glaucofed_clients.edge import setup
from glaucofed_clients.edge.device import Device, make_reading
from glaucofed_common.files import write_file
from glaucofed_common.scoring import score

USUAL = {"singly": 200, "backlog": 5000, "photos": 4, "scoring": 500}
BURST = 200  # readings that a device with a backlog records at once
PHOTO_SIDE = 2400  # pixels, for about 4 MB


def run() -> dict:
    found = {job: {count: _at_a_new_site(job, count) for count in (size, 10 * size)} for job, size in USUAL.items()}
    return found | {"while_training": _while_training()}


@contextmanager
def _site():
    with tempfile.TemporaryDirectory() as scratch:
        site = broker_site(Path(scratch, "site"))
        setup.add_device(site, "device", Path(scratch, "device"))
        with Mosquitto(site):
            yield site


def _on_the_device(site, job: str, count: int) -> dict:
    with Role(__name__, site.folder.with_name("device"), job, count) as device:
        return json.loads(device.listen())


def _at_a_new_site(job: str, count: int) -> dict:
    from tests.tabular.builders import small_mlp

    with _site() as site:
        site.models.publish(small_mlp())
        with bridge_process(site) as child:
            child.listen()
            return _on_the_device(site, job, count) | {"bridge_mb": peak_mb(child.process.pid)}


def _while_training() -> dict:
    """The usual backlog again, with the bridge and the training in one process, as at a site."""
    from glaucofed.simulation.grid import run_in_process
    from glaucofed.synthetic import cohort
    from glaucofed_clients.edge.service import running
    from tests.sites import make_run, make_site

    def train():
        while not done.is_set():
            with tempfile.TemporaryDirectory() as out:
                run_in_process(make_run([hospital], task), [hospital], Path(out))
            warm.set()

    task = {"name": "diagnosis", "node": "tabular", "model": "mlp", "rounds": 2, "folds": 2, "repeats": 1}
    warm, done, trainer = threading.Event(), threading.Event(), threading.Thread(target=train)
    with _site() as site, running(site):
        hospital = make_site(site.folder.parent, "north", cohort(100))
        trainer.start()
        try:
            assert warm.wait(120)
            return _on_the_device(site, "backlog", USUAL["backlog"])
        finally:
            done.set()
            trainer.join()


def _reading(number: int):
    values = {"iop": (10 + number % 30, "mmHg"), "field_md": (-(number % 9), "dB"), "rnfl_average": (80, "um")}
    return make_reading(f"P{number}", values, eye="left")


def _readings(device: Device, folder: Path, count: int, burst: int) -> tuple[float, float]:
    """The baseline writes the same readings to SQLite, as durably, and sends nothing."""

    def send(keep):
        for first in range(0, count, burst):
            keep(*map(_reading, range(first, first + burst)))

    def plainly(*readings):
        with db:
            db.executemany("INSERT INTO readings VALUES (?)", [(one.SerializeToString(),) for one in readings])

    db = sqlite3.connect(folder / "plain.sqlite")
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE readings (payload)")
    return seconds(lambda: (send(device.record), device.flush(60))), seconds(lambda: send(plainly))


def _photos(device: Device, folder: Path, count: int) -> tuple[float, float]:
    """The baseline decodes each photo, and writes it durably twice: as an outbox and a site must."""

    def send():
        for number, file in enumerate(files):
            device.record(make_reading(f"P{number}", eye="left", photo=file.read_bytes()))
        device.flush(60)

    def plainly():
        for file in files:
            content = file.read_bytes()
            Image.open(io.BytesIO(content)).load()
            for suffix in ".outbox", ".site":
                write_file(file.with_suffix(suffix), content)

    pixels = np.random.default_rng(0).integers(100, 140, (PHOTO_SIDE, PHOTO_SIDE, 3), dtype=np.uint8)
    files = [folder / f"{number}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        pixels[:8, :8] = 4 * number
        Image.fromarray(pixels).save(file, quality=97)
    return seconds(send), seconds(plainly)


def _scoring(device: Device, folder: Path, count: int) -> tuple[float, float]:
    """One reading at a time. The baseline is the model's arithmetic alone, without units and checks."""
    model, readings = device.wait_for_model(timeout=60).model, [_reading(number) for number in range(count)]
    plain = [{value.name: value.value for value in reading.values} for reading in readings]
    return seconds(lambda: list(map(device.score, readings))), seconds(lambda: [score(model, one) for one in plain])


JOBS = {
    "singly": lambda *arguments: _readings(*arguments, burst=1),
    "backlog": lambda *arguments: _readings(*arguments, burst=BURST),
    "photos": _photos,
    "scoring": _scoring,
}

if __name__ == "__main__":
    place, chosen, how_many = sys.argv[1:]
    with Device(place, "Simulated instrument") as instrument:
        instrument.catch_up(60)
        ours, baseline = JOBS[chosen](instrument, Path(place), int(how_many))
        assert not instrument.quarantined
    print(json.dumps({"s": round(ours, 3), "baseline_s": round(baseline, 3), "device_mb": peak_mb()}))
