"""One connection to a broker, driven by one thread. Devices and the bridge share it."""

import logging
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from glaucofed_common.errors import Failure

log = logging.getLogger(__name__)

KEEPALIVE = 30  # seconds; the broker sends the last will after one and a half times as long in silence
ANSWER_SECONDS = 10
BATCH_MESSAGES, BATCH_BYTES = 1000, 32 << 20
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0  # seconds between attempts to connect


@dataclass(frozen=True)
class Access:
    """Where a broker is, and how to log in to it. With `authority`, the connection uses TLS."""

    host: str
    port: int
    client: str
    username: str
    password: str = field(repr=False)
    authority: Path | None = None


@dataclass(slots=True)
class Message:
    """All that is needed of paho's message, which is a dozen objects for the garbage collector to walk."""

    topic: str
    payload: bytes
    retained: bool
    mid: int
    qos: int


class Link:
    """A connection on which nothing is acknowledged until `acknowledge` says so. Its loss raises `ConnectionError`.

    With `lasting`, the broker keeps the session and queues its messages while the client is away.
    """

    def __init__(self, access: Access, *, lasting: bool = False, will: tuple[str, bytes] | None = None) -> None:
        self._access = access
        self._inbox: list[Message] = []
        self._answer: ReasonCode | None = None
        self._last: MQTTMessageInfo | None = None
        self._granted: list[ReasonCode] | None = None
        self._client = Client(CallbackAPIVersion.VERSION2, access.client, clean_session=not lasting, manual_ack=True)
        self._client.username_pw_set(access.username, access.password)
        self._client.max_inflight_messages = 0  # the callers bound what they send
        self._client.on_message = self._on_message
        self._client.on_connect = lambda _client, _data, _flags, answer, _properties: setattr(self, "_answer", answer)
        self._client.on_subscribe = lambda _client, _data, _mid, codes, _properties: setattr(self, "_granted", codes)
        if access.authority:
            self._client.tls_set_context(ssl.create_default_context(cafile=access.authority))
        if will:
            self._client.will_set(*will, qos=1, retain=True)

    @contextmanager
    def connected(self, subscriptions: Sequence[str] = ()) -> Iterator["Link"]:
        """Log in and subscribe. Leaving by an error drops the connection, so that the broker sends the last will."""
        try:
            self._log_in()
            if subscriptions:
                self._client.subscribe([(topic, 1) for topic in subscriptions])
                self._await(lambda: self._granted is not None)
                if self._granted is None or any(code.is_failure for code in self._granted):
                    raise Failure(f"the broker did not grant '{self._access.client}' its subscriptions")
            yield self
            # Closing with answers still unread would reset the connection, and lose the end of what was sent.
            self.drain()
            self._client.disconnect()
        finally:
            if connection := self._client.socket():
                connection.close()

    @property
    def drained(self) -> bool:
        return self._last is None or self._last.is_published()

    def publish(self, topic: str, payload: bytes, *, qos: int = 1, retain: bool = False) -> None:
        sent = self._client.publish(topic, payload, qos, retain)
        if qos and not sent.rc:
            self._last = sent

    def drain(self) -> None:
        """Wait until the broker has taken all that was published."""
        self._await(lambda: self.drained)

    def acknowledge(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self._client.ack(message.mid, message.qos)

    def receive(self, timeout: float, bell: socket.socket | None = None) -> list[Message]:
        """Wait for traffic, or until `bell` can be read, then take the messages that have arrived, up to one batch."""
        self._exchange(0 if self._inbox else timeout, bell)
        messages, self._inbox = self._inbox, []
        return messages

    def _on_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        self._inbox.append(Message(message.topic, bytes(message.payload), message.retain, message.mid, message.qos))

    def _exchange(self, timeout: float, bell: socket.socket | None = None) -> None:
        client, connection = self._client, cast(socket.socket | None, self._client.socket())
        if connection is None:
            raise ConnectionError("the broker closed the connection")
        if not (isinstance(connection, ssl.SSLSocket) and connection.pending()):
            readers = [connection, bell] if bell else [connection]
            readable = select.select(readers, [connection] if client.want_write() else [], [], timeout)[0]
            if bell and bell in readable:
                bell.recv(1 << 16)
        size = 0
        for _ in range(BATCH_MESSAGES):
            count = len(self._inbox)
            client.loop_read()
            if len(self._inbox) == count:
                break
            size += len(self._inbox[-1].payload)
            if size > BATCH_BYTES:
                break
        client.loop_write()
        client.loop_misc()

    def _await(self, done: Callable[[], bool]) -> None:
        """Go on until `done`, until the connection ends, or for as long as a broker may take to answer."""
        deadline = time.monotonic() + ANSWER_SECONDS
        with suppress(ConnectionError):
            while not done() and time.monotonic() < deadline:
                self._exchange(0.1)

    def _log_in(self) -> None:
        access = self._access
        broker = f"the broker at {access.host}:{access.port}"
        try:
            self._client.connect(access.host, access.port, KEEPALIVE)
        except ssl.SSLCertVerificationError as error:
            raise Failure(
                f"the certificate of {broker} is not accepted ({error.verify_message}); "
                f"name this host with `glaucofed site broker DIR --host {access.host}`, and use the site's own ca.crt"
            ) from None
        except OSError as error:
            raise Failure(f"{broker} cannot be reached ({error.strerror or error}); is it running?") from None
        if connection := self._client.socket():
            cast(socket.socket, connection).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._await(lambda: self._answer is not None)
        if self._answer is None or self._answer.is_failure:
            raise Failure(
                f"{broker} did not let '{access.client}' in ({self._answer or 'no answer'}); "
                "a device that was revoked needs `glaucofed site device add` again"
            )


def keep_trying(session: Callable[[], None], stop: threading.Event, who: str) -> None:
    """Run `session` again after any error, until `stop`. An error that repeats is logged once."""
    pause, last = FIRST_PAUSE, ""
    while not stop.is_set():
        started = time.monotonic()
        try:
            session()
        except Exception as error:
            if time.monotonic() - started > LONGEST_PAUSE:
                pause = FIRST_PAUSE
            if str(error) != last:
                log.warning("%s: %s; trying again", who, error, exc_info=not isinstance(error, Failure | OSError))
            last = str(error)
            stop.wait(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
