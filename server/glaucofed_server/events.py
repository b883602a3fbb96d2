"""A run's events: one JSON line each in `events.jsonl`, and a record on the logger `glaucofed.run`."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

EVENTS = "events.jsonl"
LOGGER = logging.getLogger("glaucofed.run")
LOGGER.addHandler(logging.NullHandler())

Event = Literal["run_started", "task_started", "round", "problem", "task_done", "task_failed", "run_done", "run_failed"]


def read_events(folder: Path) -> list[dict[str, Any]]:
    """The events so far. A line that is still being written, or that a power cut tore, is left out."""
    text = (folder / EVENTS).read_text(encoding="utf-8") if (folder / EVENTS).exists() else ""
    events = []
    for line in text.splitlines():
        with suppress(ValueError):
            events.append(json.loads(line))
    return events


def announce(event: str, **facts: Any) -> dict[str, Any]:
    """Tell whoever shows progress."""
    entry = {"time": now(), "event": event, **facts}
    LOGGER.info("%s", json.dumps(entry), extra={"entry": entry})
    return entry


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Events:
    folder: Path

    def emit(self, event: Event, **facts: Any) -> None:
        with (self.folder / EVENTS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(announce(event, **facts)) + "\n")
