"""A Flower `Grid` that calls the ClientApp in this process. The simulation's private Flower imports are all here."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run as FlowerRun
from flwr.supercore.task_identity import TaskIdentity

from glaucofed_clients.app import client_app
from glaucofed_clients.site import Site
from glaucofed_common.runfile import Run
from glaucofed_server.app import app as server_app

RUN_ID = SERVER_ID = 1


class LocalGrid(Grid):
    def __init__(self, sites: Sequence[Site]) -> None:
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = RUN_ID, RUN_ID, SERVER_ID
        self._app, self._run, self._ids = client_app(durable=False), FlowerRun.create_empty(RUN_ID), itertools.count()
        self._replies: dict[str, Message] = {}
        self._contexts = {
            node: Context(RUN_ID, node, {"site": str(site.folder)}, RecordDict(), {})
            for node, site in enumerate(sites, start=SERVER_ID + 1)
        }

    def set_run(self, run: FlowerRun) -> None:
        self._run = run

    @property
    def run(self) -> FlowerRun:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(str(next(self._ids)))
            message.metadata.__dict__["_message_id"] = ids[-1]  # a SuperLink would set it
            self._replies[ids[-1]] = self._app(message, self._contexts[message.metadata.dst_node_id])
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


def run_in_process(run: Run, sites: Sequence[Site], out: Path) -> None:
    """A simulation starts afresh each time, so it waits for the disk in no round."""
    config = {"run": run.model_dump_json(), "out": str(out), "report": False, "resumable": False}
    server_app(LocalGrid(sites), Context(RUN_ID, SERVER_ID, {}, RecordDict(), config))  # type: ignore[arg-type]
