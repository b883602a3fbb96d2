"""Flower's SuperLink, and the controller's Grid on it. Every private import from Flower on this side is here.

Flower delivers an instruction once, shows a message before its objects have arrived, and drops the instruction of a
site that falls silent. `SuperLink` looks into its state so that the gateway can do better on each count.
"""

import binascii
from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import cast

from flwr.app import Error, Message
from flwr.app.message import make_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, TIMESTAMP_HEADER, ErrorCode
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.message_pb2 import ObjectTree, PullObjectRequest
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, PushAppMessagesRequest
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    NOOP_FEDERATION_ID,
    TaskType,
)
from flwr.supercore.corestate import in_memory_corestate
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, verify_signature
from flwr.supercore.run import Run
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from google.protobuf.message import DecodeError

from glaucofed_common.config import Strict
from glaucofed_server.hosting.sockets import BEGIN, PRIVATE, private_client


class Ticket(Strict):
    """What lets one controller use the Runtime API."""

    run_id: int
    task_id: int
    token: str


@dataclass(frozen=True)
class Signature:
    key: str  # PEM
    time: float  # the site's clock, in seconds since 1970


def read_signature(headers: Mapping[str, str]) -> Signature | None:
    """The signature that Flower puts on a node's request, if it holds."""
    try:
        key, stamp = b64decode(headers[FLEET_HTTP_PUBLIC_KEY_HEADER]), headers[TIMESTAMP_HEADER]
        signed = b64decode(headers[FLEET_HTTP_SIGNATURE_HEADER])
        if verify_signature(bytes_to_public_key(key), stamp.encode(), signed):
            return Signature(key.decode(), datetime.fromisoformat(stamp).timestamp())
    except (KeyError, ValueError, TypeError, binascii.Error):
        pass
    return None


class SuperLink:
    """Flower's SuperLink as an ASGI app. Its state is in memory: the controller's checkpoints are what lasts."""

    def __init__(self) -> None:
        from flwr.superlink.main import create_app  # slow to import, and the controller does without

        # Flower allows an upload three minutes. Here the round's deadline is the limit.
        vars(in_memory_corestate)["OBJECT_PUSH_SESSION_TTL_SECONDS"] = timedelta(days=7).total_seconds()
        self.app = create_app()
        self.app.state.enable_supernode_auth = True
        self._state = cast(InMemoryLinkState, self.app.state.linkstate_factory.state())
        self._objects = cast(InMemoryObjectStore, self._state.object_store)
        self._nodes: dict[str, int] = {}  # by public key
        self._latest: dict[int, str] = {}  # by node: the id of its latest instruction
        self._ticket: Ticket | None = None

    def admit(self, sites: Mapping[str, str]) -> None:
        """Make these keys, with their sites' names, the only nodes."""
        for key in self._nodes.keys() - sites.keys():
            self._state.delete_node(NOOP_FLWR_AID, self._nodes.pop(key))
        for key in sites.keys() - self._nodes.keys():
            self._nodes[key] = self._state.create_node(
                NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), 0, name=sites[key]
            )

    def node(self, key: str) -> int:
        return self._nodes[key]

    def online(self) -> set[int]:
        return {node.node_id for node in self._state.get_node_info(statuses=["online"])}

    def sign_out(self, node: int) -> None:
        """Flower refuses a restarted node for as long as it takes the killed one to be online."""
        self._state.deactivate_node(node)

    def begin(self) -> Ticket:
        """Start a run for a new controller, and end that of the one before."""
        state = self._state
        if self._ticket:
            state.stop_run(self._ticket.run_id)
            state.cleanup_run(self._ticket.run_id)
        run_id = state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP)
        task_id = cast(int, state.get_run_info(run_ids=[run_id])[0].primary_task_id)
        self._ticket = Ticket(run_id=run_id, task_id=task_id, token=cast(str, state.claim_task(task_id)))
        state.activate_task(task_id)
        return self._ticket

    def keep_running(self) -> None:
        """Flower ends a run after a minute without this."""
        if self._ticket:
            self._state.acknowledge_task_heartbeat(self._ticket.task_id)

    def make_room(self, request: bytes) -> None:
        """Before the controller's new instructions: drop the ones they replace, and objects that nothing needs."""
        state = self._state
        with state.lock, self._objects.lock_store:
            for message in PushAppMessagesRequest.FromString(request).messages_list:
                state.delete_messages({self._latest.get(message.metadata.dst_node_id, "")})
                self._latest[message.metadata.dst_node_id] = message.metadata.message_id
            messages = state.message_ins_store.keys() | state.message_res_store.keys()
            for object_id in self._objects.store.keys() - messages:
                self._objects.delete(object_id)  # this spares any that a message refers to

    def owes_reply(self, node: int) -> bool:
        """Whether a node has an instruction that has arrived whole, and no whole reply to it."""
        instruction = self._latest.get(node, "")
        return (
            instruction in self._state.message_ins_store
            and self._whole(instruction)
            and not self._answered(instruction)
        )

    def offer_again(self, node: int) -> None:
        """A node polls only when it is idle, so whatever it owes is delivered again, and half a reply is dropped."""
        state = self._state
        with state.lock:
            if self.owes_reply(node):
                instruction = self._latest[node]
                state.message_ins_store[instruction].metadata.delivered_at = ""
                if reply := state.message_ins_id_to_message_res_id.pop(instruction, None):
                    del state.message_res_store[reply]
                    self._objects.delete(reply)

    def expects(self, node: int, request: bytes) -> bool:
        """Whether a request is this node's one reply to its own instruction. Flower lets a node push anything."""
        try:
            pushed = PushMessagesRequest.FromString(request)
            (message,), (tree,) = pushed.messages_list, pushed.message_object_trees
        except (DecodeError, ValueError):
            return False
        header, instruction = message.metadata, self._latest.get(node)
        return (
            (header.src_node_id, header.reply_to_message_id, header.message_id) == (node, instruction, tree.object_id)
            and instruction in self._state.message_ins_store
            and instruction not in self._state.message_ins_id_to_message_res_id
        )

    def settled(self, request: bytes) -> bytes:
        """The controller's request for replies, cut to those that are whole or can never come. Empty if none is."""
        nodes, settled = set(self._nodes.values()), []
        for instruction in PullAppMessagesRequest.FromString(request).message_ids:
            message = self._state.message_ins_store.get(instruction)
            if message is None or message.metadata.dst_node_id not in nodes or self._answered(instruction):
                settled.append(instruction)
        return PullAppMessagesRequest(message_ids=settled).SerializeToString()

    def _answered(self, instruction: str) -> bool:
        return self._whole(self._state.message_ins_id_to_message_res_id.get(instruction, ""))

    def _whole(self, message_id: str) -> bool:
        try:
            tree = self._objects.get_object_tree(message_id)
        except NoObjectInStoreError:
            return False
        return all(self._objects.get(part.object_id) for part in iterate_object_tree(tree))


class LinkGrid(HttpGrid):
    """Flower's Grid, on the SuperLink's private socket. It raises `httpx.HTTPError` once the SuperLink is lost."""

    def __init__(self, socket: Path) -> None:
        http = private_client(socket, timeout=60)
        ticket = Ticket.model_validate_json(http.post(BEGIN).raise_for_status().content)
        super().__init__(token=ticket.token)
        self._client = RuntimeHttpClient(PRIVATE, interceptors=[RuntimeTokenHttpInterceptor(ticket.token)])
        self._client._client = http  # Flower's own client cannot use a Unix socket
        self._names: dict[int, str] = {}
        self.set_run(Run.create_empty(ticket.run_id))
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = (
            ticket.run_id,
            ticket.task_id,
            self.node.node_id,
        )

    def get_node_ids(self) -> list[int]:
        online = {node.node_id: node.name for node in self.get_nodes()}
        self._names |= online
        return list(online)

    def name(self, node: int) -> str:
        """The name under which a node's key was enrolled."""
        return self._names[node]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits a moment for a reply. Who sent it, and to what, is taken from the header that the gateway checked."""
        pulled = self._runtime_client.PullMessages(PullAppMessagesRequest(message_ids=message_ids))
        replies = []
        for envelope, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
            header, contents = metadata_from_proto(envelope.metadata), self._contents(tree)
            try:
                sent = cast(Message, inflate_object_from_contents(tree.object_id, contents))
                reply = (
                    make_message(header, error=sent.error) if sent.has_error() else make_message(header, sent.content)
                )
            except Exception:  # whatever one site sends, the others' round goes on
                reply = make_message(header, error=Error(ErrorCode.UNKNOWN, "its reply could not be read"))
            replies.append(reply)
        return replies

    def _contents(self, tree: ObjectTree) -> dict[str, bytes]:
        requests = [PullObjectRequest(node=self.node, object_id=part.object_id) for part in iterate_object_tree(tree)]
        return {request.object_id: self._runtime_client.PullObject(request).object_content for request in requests}
