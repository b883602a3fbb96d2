"""Sends requests to sites by name over a Flower `Grid`, and gathers the replies until the deadline."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from flwr.app import Message
from flwr.serverapp import Grid

from glaucofed_common import wire
from glaucofed_common.wire import Packet, Topic

PATIENCE = 90.0  # seconds that a round waits for an offline site that the quorum does not need: enough for a restart
FIRST_POLL, LAST_POLL = 0.002, 0.25
LOOK_EVERY = 1.0  # seconds between looks at who is online
CAUSE_LENGTH = 300

Names = Callable[[int], str | None]


@dataclass
class Replies:
    packets: dict[str, Packet] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)  # for each site without a packet


class Exchange:
    """`names` gives the enrolled name of a node. Without it, each node is asked for its name."""

    def __init__(self, grid: Grid, deadline: float, names: Names | None = None) -> None:
        self._grid, self._deadline, self._names = grid, deadline, names
        self._nodes: dict[str, int] = {}  # the sites that are online
        self._told: dict[int, str | None] = {}  # the name that each node gave; None while it has not answered
        self._greetings: dict[str, int] = {}
        self._overdue: dict[str, tuple[str, float]] = {}  # site: the message that it missed, and when
        self._offline_since: dict[str, float] = {}
        self._looked = -LOOK_EVERY

    def online(self) -> Collection[str]:
        if time.monotonic() - self._looked >= LOOK_EVERY or self._greetings:
            self._looked = time.monotonic()
            nodes = list(self._grid.get_node_ids())
            name = self._names or self._greet(nodes).get
            self._nodes = {site: node for node in nodes if (site := name(node))}
        return self._nodes.keys()

    def ask(self, requests: Mapping[str, Packet], quorum: int, *, frozen: bytes = b"", insist: bool = False) -> Replies:
        """Wait for every site until the deadline, but for one that is offline only as long as `PATIENCE` or the quorum
        demand. A site that is still busy with a missed round is passed over, unless `insist` is set."""
        replies, waiting, sent = Replies(), dict(requests), dict[str, str]()
        if not insist and len(requests.keys() - (busy := self._busy(requests))) >= quorum:
            for site in busy:
                replies.causes[site] = "it is still busy with a round that it missed"
                del waiting[site]
        start = time.monotonic()
        while True:
            polled, online = time.monotonic(), self.online()
            ready = [site for site in waiting if site in online and site not in sent.values()]
            if ready:
                ids = self._grid.push_messages([self._message(self._nodes[site], waiting[site]) for site in ready])
                sent |= {message: site for message, site in zip(ids, ready, strict=False) if message}
            for message in self._grid.pull_messages(list(sent)) if sent else ():
                site = sent.pop(message.metadata.reply_to_message_id)
                if message.has_error():  # Flower's own: the node went away, or the app did not start there
                    self._looked = -LOOK_EVERY
                    if site not in self.online():
                        continue
                packet = _read(message, waiting[site].topic)
                if packet.topic == Topic.NEED_FROZEN and frozen and not waiting[site].frozen:
                    waiting[site] = replace(waiting[site], frozen=frozen)
                    continue
                if packet.topic == waiting.pop(site).topic:
                    replies.packets[site] = packet
                else:
                    replies.causes[site] = str(packet.body.get("cause"))[:CAUSE_LENGTH]
            gone = self._long_gone(waiting)
            if len(waiting) == len(gone) and not len(replies.packets) < quorum <= len(replies.packets) + len(gone):
                break
            if time.monotonic() - start > self._deadline:
                break
            pause = min(max(FIRST_POLL, (polled - start) / 50), LAST_POLL)
            time.sleep(max(polled + pause - time.monotonic(), 0))  # a grid that polls long has waited already
        for site in waiting:
            late = f"it gave no answer within the deadline of {self._deadline:g} s"
            replies.causes[site] = late if site in self._nodes else "it is offline"
        self._overdue |= {site: (message, time.monotonic()) for message, site in sent.items()}
        replies.packets = dict(sorted(replies.packets.items()))
        return replies

    def _message(self, node: int, packet: Packet) -> Message:
        return Message(wire.to_record(packet), node, wire.MESSAGE_TYPE, ttl=max(2 * self._deadline, 3600))

    def _greet(self, nodes: list[int]) -> Mapping[int, str | None]:
        new = [node for node in nodes if node not in self._told]
        if new:
            ids = self._grid.push_messages([self._message(node, Packet(Topic.HELLO)) for node in new])
            self._greetings |= zip(ids, new, strict=False)
            self._told |= dict.fromkeys(new)
        for message in self._grid.pull_messages(list(self._greetings)) if self._greetings else ():
            name = _read(message, Topic.HELLO).body.get("site")
            self._told[self._greetings.pop(message.metadata.reply_to_message_id)] = str(name) if name else None
        return self._told

    def _busy(self, sites: Collection[str]) -> set[str]:
        """Late replies are dropped unread. A site that stays silent is tried again after another deadline."""
        if self._overdue:
            messages = self._grid.pull_messages([message for message, _ in self._overdue.values()])
            answered = {message.metadata.reply_to_message_id for message in messages}
            self._overdue = {
                site: (message, since)
                for site, (message, since) in self._overdue.items()
                if message not in answered and time.monotonic() - since < self._deadline
            }
        return self._overdue.keys() & sites

    def _long_gone(self, sites: Collection[str]) -> list[str]:
        now = time.monotonic()
        since = dict.fromkeys(sites, now) | self._offline_since
        self._offline_since = {site: start for site, start in since.items() if site not in self._nodes}
        return [site for site in sites if now - self._offline_since.get(site, now) >= min(PATIENCE, self._deadline)]


def _read(message: Message, topic: Topic) -> Packet:
    """A reply's packet; a refusal where the reply is anything but an answer to `topic`."""
    if message.has_error():
        return Packet(Topic.REFUSED, {"cause": f"Flower reported error {message.error.code}; see the site's log"})
    try:
        packet = wire.from_record(message.content)
    except (KeyError, TypeError, ValueError):
        packet = None
    if packet and packet.topic in (topic, Topic.REFUSED, Topic.NEED_FROZEN):
        return packet
    return Packet(Topic.REFUSED, {"cause": "its reply cannot be read; install the same release as the server"})
