"""The device library: record readings, and score with the site's model, whether or not the site can be reached."""

import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Self

from glaucofed_clients.edge.contract import READINGS, RECEIPTS, STATUS, decode, device_topic, encode, model_topic
from glaucofed_clients.edge.credentials import read_access
from glaucofed_clients.edge.link import KEEPALIVE, Link, keep_trying
from glaucofed_clients.edge.outbox import Outbox
from glaucofed_clients.edge.updates import Update, unpack
from glaucofed_clients.edge.window import PATIENCE, Window
from glaucofed_common.errors import Failure, InputError, suggest
from glaucofed_common.proto.device_pb2 import EYE_UNSPECIFIED, LEFT, RIGHT, UNKNOWN, Reading, Receipt, Refusal, Status

log = logging.getLogger(__name__)

EYES = {None: EYE_UNSPECIFIED, "right": RIGHT, "left": LEFT, "unknown": UNKNOWN}


def make_reading(
    patient: str,
    values: Mapping[str, tuple[float, str]] | None = None,
    *,
    eye: str | None = None,
    taken_at: datetime | None = None,
    photo: bytes = b"",
    angiogram: bytes = b"",
) -> Reading:
    """`values` gives each biomarker's number and unit. `eye` is None for a measure of the person; the time is now."""
    if eye not in EYES:
        raise InputError(f"eye: {eye!r} is not known; {suggest(str(eye), filter(None, EYES))}")
    moment = (taken_at or datetime.now().astimezone()).isoformat()
    reading = Reading(patient=patient, eye=EYES[eye], taken_at=moment, photo=photo, angiogram=angiogram)
    for name, given in (values or {}).items():
        try:
            number, unit = given
            reading.values.add(name=name, value=number, unit=unit)
        except (TypeError, ValueError):
            raise InputError(f"values: {name} must be a number with its unit, such as (24.5, 'mmHg')") from None
    return reading


class Device:
    """One instrument, as a context manager. `folder` comes from `glaucofed site device add`, and keeps its outbox."""

    def __init__(self, folder: Path | str, model: str) -> None:
        self._access, self._model = read_access(Path(folder)), model
        self.name = self._access.client
        self.refused: deque[Refusal] = deque(maxlen=1000)  # the latest readings that the site quarantined
        self.quarantined = 0  # how many in all, since the device was switched on
        self._outbox = Outbox(Path(folder, "outbox.sqlite"))
        self._updates: dict[str, Update] = {}
        for task, payload in self._outbox.models().items():
            self._adopt(task, payload)
        self._stop, self._changed = threading.Event(), threading.Condition()
        self._caught_up = threading.Event()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._thread = threading.Thread(target=keep_trying, args=(self._session, self._stop, self.name), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._ring()
        self._thread.join()
        for part in self._outbox, self._bell, self._ringer:
            part.close()

    @property
    def recorded(self) -> int:
        """How many readings this device has ever recorded, which is also the newest one's sequence number."""
        return self._outbox.recorded

    @property
    def pending(self) -> int:
        """How many readings the site has not yet confirmed."""
        return self._outbox.recorded - self._outbox.settled

    @property
    def models(self) -> dict[str, Update]:
        """By task, the models that this device runs."""
        return {task: update for task, update in self._updates.items() if update.model}

    def record(self, *readings: Reading) -> None:
        """Put readings on the disk, from where they reach the site. One without an id or a device model gets them."""
        self._outbox.add(readings, self._model)
        self._ring()

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the site has everything on its disk. `Failure` after `timeout` seconds without progress."""
        while self.pending:
            if not self._wait(partial(self._moved_past, self._outbox.settled), timeout):
                raise Failure(f"device '{self.name}': {self.pending} readings are not confirmed; is the site running?")

    def catch_up(self, timeout: float | None = None) -> bool:
        """Wait until the broker has been reached and has had time to hand over its models. False if it was not."""
        return self._caught_up.wait(timeout)

    def wait_for_model(self, task: str | None = None, *, version: int = 1, timeout: float | None = None) -> Update:
        """Wait until the device runs at least that version of the task's model, or of any task's."""
        if not self._wait(lambda: self._has(task, version), timeout):
            raise Failure(f"device '{self.name}' got no model; does its site run, and has it trained that MLP?")
        return self.model(task)

    def model(self, task: str | None = None) -> Update:
        """The model that the device runs. `task` is needed only where the site has several."""
        models = self.models
        if not models:
            raise Failure(f"device '{self.name}' has no model yet; one arrives when its site has trained an MLP")
        if task is None and len(models) > 1:
            raise InputError(f"device '{self.name}' runs several models; name a task: {', '.join(sorted(models))}")
        if task is not None and task not in models:
            raise InputError(f"device '{self.name}' has no model '{task}'; {suggest(task, models)}")
        return models[task or next(iter(models))]

    def score(self, *readings: Reading, task: str | None = None) -> float | None:
        """The risk of glaucoma from readings of one eye; None if they hold nothing that the model can use."""
        return self.model(task).risk(readings)

    def _moved_past(self, settled: int) -> bool:
        return self._outbox.settled > settled or not self.pending

    def _has(self, task: str | None, version: int) -> bool:
        return any(update.version >= version for name, update in self.models.items() if task in (None, name))

    def _wait(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        if not self._thread.is_alive():
            raise InputError(f"device '{self.name}' is not switched on; use it as `with Device(...) as device:`")
        with self._changed:
            return self._changed.wait_for(condition, timeout)

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            self._ringer.send(b"\0")

    def _session(self) -> None:
        readings, status, receipts = (device_topic(self.name, kind) for kind in (READINGS, STATUS, RECEIPTS))
        window, reported, spoke = Window(self._outbox), None, 0.0
        will = encode(Status(online=False, stream=self._outbox.stream))
        with Link(self._access, will=(status, will)).connected([receipts, model_topic("+")]) as link:
            connected = time.monotonic()
            while not self._stop.is_set():
                now = time.monotonic()
                for payload in window.fresh(now):
                    link.publish(readings, payload)
                # While readings are unsettled, a status asks for the receipt that shows which of them were lost.
                if reported is not self._updates or now - spoke >= (PATIENCE if self.pending else KEEPALIVE):
                    qos, reported, spoke = int(reported is not self._updates), self._updates, now
                    link.publish(status, self._status(window, online=True), qos=qos, retain=True)
                for message in link.receive(PATIENCE / 2, self._bell):
                    if message.topic == receipts:
                        for payload in self._settle(window, message.payload):
                            link.publish(readings, payload)
                    elif self._adopt(task := message.topic.rpartition("/")[2], message.payload):
                        self._outbox.keep_model(task, message.payload)
                    link.acknowledge([message])
                    with self._changed:
                        self._changed.notify_all()
                if link.drained and time.monotonic() - connected > PATIENCE / 2:
                    self._caught_up.set()
            link.publish(status, self._status(window, online=False), retain=True)

    def _status(self, window: Window, *, online: bool) -> bytes:
        status = Status(
            online=online,
            device_model=self._model,
            stream=self._outbox.stream,
            last_sequence=window.newest,
            settled_through=self._outbox.settled,
            models={task: update.version for task, update in self.models.items()},
        )
        return encode(status)

    def _settle(self, window: Window, payload: bytes) -> list[bytes]:
        receipt = Receipt()
        with suppress(InputError):
            decode(payload, receipt)
        if receipt.stream != self._outbox.stream:
            return []
        for refusal in receipt.refused:
            if refusal.sequence > self._outbox.settled and refusal not in self.refused:
                self.quarantined += 1
                log.warning("%s: the site quarantined reading %d", self.name, refusal.sequence)
                self.refused.append(refusal)
        return window.settle(receipt, time.monotonic())

    def _adopt(self, task: str, payload: bytes) -> bool:
        """Run a model if it is newer than the present one. After a damaged message, the present one stays."""
        try:
            update = unpack(payload)
        except InputError as error:
            log.error("%s: model '%s' is ignored: %s", self.name, task, error)
            return False
        if not update.supersedes(self._updates.get(task)):
            return False
        self._updates = self._updates | {task: update}
        return True
