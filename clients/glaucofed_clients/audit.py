"""The log of everything that left a site. Each entry holds the hash of the one before it.

The newest hash is also kept in the key folder, so that cutting off the end shows too.
"""

import fcntl
import hashlib
import json
import mmap
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure

START = {"number": 0, "hash": "0" * 64}


@dataclass(frozen=True)
class AuditLog:
    site: Site
    durable: bool = True  # False where replies stay in this process, so that none outlives a power cut

    @property
    def path(self) -> Path:
        return self.site.folder / "audit.jsonl"

    @property
    def _head_file(self) -> Path:
        return self.site.keys / "audit-head.json"

    def _head(self) -> Mapping[str, Any]:
        """It may lag behind the log, or be empty after a power cut. It is never ahead, unless the log was cut."""
        if not self._head_file.exists():
            return START
        with self._head_file.open("rb") as head:
            fcntl.flock(head, fcntl.LOCK_SH)
            return _link(head.readline())

    def append(self, facts: Mapping[str, Any]) -> None:
        """Call this before the reply is sent. It returns once the entry is on disk."""
        with open(self.path, "a+b", opener=_private) as log, open(self._head_file, "r+b", opener=_private) as head:
            fcntl.flock(head, fcntl.LOCK_EX)
            last = max(_link(head.readline()), _link(_last_line(log)), key=lambda link: link["number"])
            entry = {"number": last["number"] + 1, "time": datetime.now(UTC).isoformat(timespec="seconds"), **facts}
            entry["previous"] = last["hash"]
            entry["hash"] = _hash(entry)
            log.write(_line(entry))
            log.flush()
            if self.durable:
                os.fsync(log.fileno())
            os.pwrite(head.fileno(), _line({key: entry[key] for key in START}), 0)

    def entries(self) -> Iterator[dict[str, Any]]:
        """The entries, oldest first. Raises Failure at the first one that was changed, removed or moved."""
        last: Mapping[str, Any] = START
        head, text = self._head(), self.path.read_bytes() if self.path.exists() else b""
        for number, line in enumerate(text.split(b"\n")[:-1], start=1):
            try:
                entry = json.loads(line)
                whole = entry["previous"] == last["hash"] and entry["hash"] == _hash(entry)
            except (ValueError, KeyError, TypeError):
                whole = False
            if not whole or (number == head["number"] and entry["hash"] != head["hash"]):
                raise Failure(f"{self.path}: line {number} was changed, or an entry before it was removed")
            yield entry
            last = entry
        if last["number"] < head["number"]:
            raise Failure(f"{self.path}: entries {last['number'] + 1} to {head['number']} were removed from its end")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def _hash(entry: Mapping[str, Any]) -> str:
    return hashlib.sha256(_line({key: value for key, value in entry.items() if key != "hash"})).hexdigest()


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _link(line: bytes) -> Mapping[str, Any]:
    """An entry's number and hash."""
    try:
        entry = json.loads(line)
        return {"number": int(entry["number"]), "hash": entry["hash"]}
    except (ValueError, KeyError, TypeError):
        return START


def _last_line(log: BinaryIO) -> bytes:
    """The last whole line. What follows it was torn by a power cut or a full disk, was never sent, and is removed."""
    if not log.seek(0, os.SEEK_END):
        return b""
    with mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as text:
        end = text.rfind(b"\n") + 1
        line, torn = text[text.rfind(b"\n", 0, max(end - 1, 0)) + 1 : end], end < len(text)
    if torn:
        log.truncate(end)
    return line
