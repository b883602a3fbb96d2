"""The long-lived agent: it waits for an instruction, lets the installed ClientApp answer, and reconnects by itself."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flwr.app import Context, Error, Message, RecordDict

from glaucofed_clients.agent.connection import Connection, Refused
from glaucofed_clients.agent.fleet import HEARTBEAT_SECONDS, Fleet
from glaucofed_clients.agent.state import AgentState
from glaucofed_clients.app import client_app
from glaucofed_clients.site import Site
from glaucofed_common import wire
from glaucofed_common.errors import Failure

log = logging.getLogger(__name__)

FIRST_PAUSE, LAST_PAUSE = 0.2, 5.0  # seconds between tries


@dataclass
class Agent:
    site: Site
    find_server: Callable[[], Connection | None]  # asked before each try, so a new enrolment needs no restart
    app: Callable[[Message, Context], Message] = field(default_factory=client_app)
    state: AgentState = field(default_factory=AgentState)
    _stop: threading.Event = field(default_factory=threading.Event)
    _fleet: Fleet | None = None
    _unsent: Message | None = None  # kept, so that a lost connection costs neither the step nor privacy budget again
    _pause: float = FIRST_PAUSE

    @contextmanager
    def running(self) -> Iterator[None]:
        """Work in the background. Leaving does not wait for a step: the server asks for it again after a restart."""
        for work in self._keep_connected, self._keep_beating:
            threading.Thread(target=work, name="agent", daemon=True).start()
        try:
            yield
        finally:
            self._stop.set()
            if fleet := self._fleet:
                with suppress(Failure, RuntimeError):  # httpx raises the latter once the connection is closed
                    fleet.sign_out()

    def _keep_connected(self) -> None:
        while not self._stop.is_set():
            try:
                if connection := self.find_server():
                    self._serve(connection)
            except Failure as failure:
                self._note(str(failure))
            except Exception as error:
                self._note(f"unexpected {type(error).__name__}; the site's log has more", trace=True)
            self._stop.wait(self._pause * random.uniform(0.5, 1))
            self._pause = min(2 * self._pause, LAST_PAUSE)

    def _note(self, problem: str, trace: bool = False) -> None:
        if problem != self.state.problem and not self._stop.is_set():
            log.warning("not connected: %s", problem, exc_info=trace)
        self.state.problem = problem

    def _keep_beating(self) -> None:
        """From its own thread, so that the site stays online through a long step."""
        while not self._stop.wait(HEARTBEAT_SECONDS / 2):
            if fleet := self._fleet:
                with suppress(Exception):  # the other thread meets and reports the same fault
                    fleet.heartbeat()

    def _serve(self, connection: Connection) -> None:
        with closing(Fleet(connection)) as fleet:
            fleet.sign_in()
            log.info("connected", extra={"server": connection.server.address})
            self._fleet, self.state.connected, self.state.problem = fleet, True, None
            self.state.connections += 1
            try:
                while not self._stop.is_set():
                    if (instruction := fleet.receive()) and not self._stop.is_set():
                        self._deliver(fleet, instruction)
                    self._pause = FIRST_PAUSE
            finally:
                self._fleet, self.state.connected = None, False

    def _deliver(self, fleet: Fleet, instruction: Message) -> None:
        if self._unsent is None or self._unsent.metadata.reply_to_message_id != instruction.metadata.message_id:
            self._unsent = self._answer(instruction)
        try:
            fleet.send(self._unsent)
        except Refused as refusal:
            if refusal.kind != "late":
                raise
            log.warning("an answer came too late: %s", refusal)
            time.sleep(FIRST_PAUSE)
        else:
            self.state.answers, self.state.last_answer = self.state.answers + 1, datetime.now(UTC)

    def _answer(self, instruction: Message) -> Message:
        header, start = instruction.metadata, time.monotonic()
        context = Context(header.run_id, header.dst_node_id, {"site": str(self.site.folder)}, RecordDict(), {})
        try:
            self.state.working_on = _describe(instruction)
            reply = self.app(instruction, context)
            log.info("answered %s", self.state.working_on, extra={"seconds": round(time.monotonic() - start, 3)})
        except Exception:
            log.exception("an instruction could not be answered")
            reply = Message(Error(0, "see the site's log"), reply_to=instruction)  # an exception's text never leaves
        self.state.working_on = None
        return reply


def _describe(instruction: Message) -> str:
    packet = wire.from_record(instruction.content)
    try:
        step = packet.body["instruction"]
        text = f"{step['task']['name']}: {step['step']} {step['round'] or ''}"
    except (KeyError, TypeError):
        text = packet.topic.value
    return "".join(filter(str.isprintable, text[:120])).strip()
