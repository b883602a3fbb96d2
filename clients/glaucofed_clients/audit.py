"""The log of everything that left a site. Each entry holds the hash of the one before it.

The newest hash is also kept in the key folder, so that cutting off the end shows too.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure
from glaucofed_common.files import write_file

START = {"number": 0, "hash": "0" * 64}


@dataclass(frozen=True)
class AuditLog:
    site: Site

    @property
    def path(self) -> Path:
        return self.site.folder / "audit.jsonl"

    @property
    def _head_file(self) -> Path:
        return self.site.folder / "keys" / "audit-head.json"

    def _head(self) -> Mapping[str, Any]:
        return json.loads(self._head_file.read_bytes()) if self._head_file.exists() else START

    def append(self, facts: Mapping[str, Any], *, durable: bool) -> None:
        """Call this before the reply is sent. The head is written first and holds the whole entry, so that an append
        that a kill cut short is completed by the next."""
        head = self._head()
        entry = {"number": head["number"] + 1, "time": datetime.now(UTC).isoformat(timespec="seconds"), **facts}
        entry["previous"] = head["hash"]
        entry["hash"] = _hash(entry)
        with open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            if head["number"] and not _ends_with(log.fileno(), _line(head)):
                log.write(_line(head))
                log.flush()
            write_file(self._head_file, _line(entry), durable=False)
            log.write(_line(entry))
            if durable:
                log.flush()
                os.fsync(log.fileno())

    def entries(self) -> Iterator[dict[str, Any]]:
        """The entries, oldest first. Raises Failure at the first one that was changed, removed or moved."""
        last: Mapping[str, Any] = START
        head = self._head()
        for number, line in enumerate(self.path.read_bytes().splitlines() if self.path.exists() else [], start=1):
            try:
                entry = json.loads(line)
                whole = entry["previous"] == last["hash"] and entry["hash"] == _hash(entry)
            except (ValueError, KeyError, TypeError):
                whole = False
            if not whole or (number == head["number"] and entry != head):
                raise Failure(f"{self.path}: line {number} was changed, or an entry before it was removed")
            yield entry
            last = entry
        if head.get("previous") == last["hash"]:
            yield dict(head)
        elif last["number"] < head["number"]:
            raise Failure(f"{self.path}: entries {last['number'] + 1} to {head['number']} were removed from its end")


def _hash(entry: Mapping[str, Any]) -> str:
    return hashlib.sha256(_line({key: value for key, value in entry.items() if key != "hash"})).hexdigest()


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _ends_with(descriptor: int, text: bytes) -> bool:
    return os.pread(descriptor, len(text), max(os.fstat(descriptor).st_size - len(text), 0)) == text
