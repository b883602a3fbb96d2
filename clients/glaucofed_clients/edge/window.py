"""Which readings a device sends next. Only the site's receipt ends a reading's journey, never the broker's word."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from glaucofed_clients.edge.contract import MAX_PAYLOAD
from glaucofed_clients.edge.outbox import Outbox
from glaucofed_common.proto.device_pb2 import Receipt

READINGS_UNDER_WAY, BYTES_UNDER_WAY = 1000, MAX_PAYLOAD
# A reading that was sent a moment ago may still be in the broker's queue. The wait doubles with each repeat, so that
# a busy site is not buried under copies.
PATIENCE, LONGEST_PATIENCE = 1.0, 16.0  # seconds


@dataclass(slots=True)
class _Sent:
    when: float
    size: int  # bytes
    patience: float = PATIENCE


@dataclass
class Window:
    """The readings sent on one connection and not yet settled. It is bounded, so an absent site stops the flow."""

    outbox: Outbox
    newest: int = 0  # the highest sequence number sent
    _sent: dict[int, _Sent] = field(default_factory=dict)  # by sequence number
    _bytes: int = 0

    def fresh(self, now: float) -> Iterator[bytes]:
        """Payloads not yet sent on this connection, as far as there is room."""
        self.newest = max(self.newest, self.outbox.settled)
        while (
            self.newest < self.outbox.recorded
            and len(self._sent) < READINGS_UNDER_WAY
            and self._bytes < BYTES_UNDER_WAY
        ):
            self.newest += 1
            payload = self.outbox.payload(self.newest)
            self._sent[self.newest] = _Sent(now, len(payload))
            self._bytes += len(payload)
            yield payload

    def settle(self, receipt: Receipt, now: float) -> list[bytes]:
        """Forget what the receipt settles, and give the payloads to send again."""
        self.outbox.settle(min(receipt.settled_through, self.newest))
        for sequence in [sequence for sequence in self._sent if sequence <= self.outbox.settled]:
            self._bytes -= self._sent.pop(sequence).size
        again = []
        for span in receipt.missing:
            for sequence in range(max(span.first, self.outbox.settled + 1), min(span.last, self.newest) + 1):
                sent = self._sent[sequence]
                if now - sent.when >= sent.patience:
                    sent.when, sent.patience = now, min(2 * sent.patience, LONGEST_PATIENCE)
                    again.append(self.outbox.payload(sequence))
        return again
