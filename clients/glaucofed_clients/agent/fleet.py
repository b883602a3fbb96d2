"""A client of Flower's Fleet API. Every private import from Flower on this side is here.

It has no call that fetches an app bundle, so the server cannot hand a site any code.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import cast

from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from glaucofed_clients.agent.connection import Connection, Refused, client, explained
from glaucofed_common.contact import PROBE, trusting

HEARTBEAT_SECONDS = 10  # the least that Flower takes; after twice as long without one, a node is offline


class Fleet:
    """One connection. Its calls raise `Unreachable` or `Refused`, and never retry."""

    def __init__(self, connection: Connection) -> None:
        key = connection.private_key()
        self.connection, self.node = connection, Node()
        self._api = FleetHttpClient(
            f"https://{connection.server.address}",
            interceptors=[NodeAuthHttpInterceptor(key, key.public_key())],
            verify=trusting(connection.server.authority),
        )
        self._api._client = client(connection.server)  # Flower's own follows redirections
        self._lines = ThreadPoolExecutor(4)  # a message's objects travel side by side, to halve the round trips

    def probe(self) -> None:
        """Ask whether the gateway accepts this site, without going online or disturbing an agent that is."""
        with explained(self.connection.server):
            self._api._unary_unary(path=PROBE, rpc_method="", request=Node(), response_type=Node)

    def sign_in(self) -> None:
        key = self.connection.public_key().encode()
        with explained(self.connection.server):
            request = fleet_pb2.ActivateNodeRequest(public_key=key, heartbeat_interval=HEARTBEAT_SECONDS)
            self.node = Node(node_id=self._api.ActivateNode(request).node_id)

    def sign_out(self) -> None:
        self._api._client.timeout = 2  # seconds; a server that is gone must not hold up the site's stop
        with explained(self.connection.server):
            self._api.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self.node.node_id))

    def heartbeat(self) -> None:
        """Signs in again if the SuperLink was restarted, so that it waits for a site that is in a long step."""
        request = SendNodeHeartbeatRequest(node=self.node, heartbeat_interval=HEARTBEAT_SECONDS)
        try:
            with explained(self.connection.server):
                self._api.SendNodeHeartbeat(request)
        except Refused:
            self.sign_in()

    def receive(self) -> Message | None:
        """Wait for an instruction. The gateway delivers it again on each call until it has the whole reply."""
        with explained(self.connection.server):
            pulled = self._api.PullMessages(fleet_pb2.PullMessagesRequest(node=self.node))
            if not pulled.messages_list:
                return None
            tree, run_id = pulled.message_object_trees[0], pulled.messages_list[0].metadata.run_id
            ids = [part.object_id for part in iterate_object_tree(tree)]
            requests = [PullObjectRequest(node=self.node, run_id=run_id, object_id=object_id) for object_id in ids]
            answers = self._lines.map(self._api.PullObject, requests)
            contents = {object_id: answer.object_content for object_id, answer in zip(ids, answers, strict=True)}
        if not all(contents.values()):  # a newer instruction has replaced it
            return None
        message = cast(Message, inflate_object_from_contents(tree.object_id, contents))
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def send(self, reply: Message) -> None:
        with explained(self.connection.server), no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            objects = get_all_nested_objects(reply)
            session = self._api.PushMessages(
                fleet_pb2.PushMessagesRequest(
                    node=self.node,
                    messages_list=[message_to_proto(remove_content_from_message(reply))],
                    message_object_trees=[get_object_tree(reply)],
                )
            )
            if not session.objects_to_push:
                raise Refused("the server did not take this reply", "late")
            requests = [
                PushObjectRequest(
                    node=self.node,
                    run_id=reply.metadata.run_id,
                    session_id=session.session_id,
                    object_id=object_id,
                    object_content=objects[object_id].deflate(),
                )
                for object_id in session.objects_to_push
            ]
            list(self._lines.map(self._api.PushObject, requests))

    def close(self) -> None:
        self._lines.shutdown(wait=False, cancel_futures=True)
        self._api.close()
