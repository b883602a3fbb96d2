"""A run in the terminal: its progress on standard error, and its closing table."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from glaucofed_clients.progress import LOGGER as SITE_LOGGER
from glaucofed_common.results import ARMS, HEADLINES
from glaucofed_server.events import LOGGER

LINES = {
    "importing": "{site}: importing",
    "note": "{text}",
    "task_started": "{task}: starting",
    "problem": "{task}: site '{site}' missed step '{step}': {cause}",
    "task_done": "{task}: trained and scored in {seconds:.0f} s",
    "task_failed": "{task}: failed",
    "pooling": "{task}: training on pooled data, for comparison",
}


def describe(entry: Mapping[str, Any]) -> str | None:
    """An event as a line of text."""
    if entry["event"] == "round":
        number = f" {entry['round']}" if entry["round"] else ""
        loss = f", loss {entry['loss']:.3f}" if "loss" in entry else ""
        return f"{entry['task']}: {entry['step']}{number}{loss}"
    return LINES[entry["event"]].format(**entry) if entry["event"] in LINES else None


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.status = self.console.status("starting")

    def emit(self, record: logging.LogRecord) -> None:
        entry = record.__dict__.get("entry")  # a site's count has none
        if line := describe(entry) if entry else record.getMessage():
            self.status.update(self.console.render_str(line))
            if (entry and entry["event"] != "round") or not self.console.is_terminal:
                self.console.print(line)


@contextmanager
def progress() -> Iterator[None]:
    """Show the events of the work inside this block. On a terminal, rounds and counts share one line."""
    handler, loggers = _Progress(), (LOGGER, SITE_LOGGER)
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        with handler.status:
            yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def show_results(results: Mapping[str, Any], out: Path) -> None:
    table = Table("task", "site", "metric", *ARMS, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.title = "Results on synthetic data" if results["synthetic"] else None
    for task, record in results["tasks"].items():
        for site, arms in record["sites"].items():
            for metric in [metric for metric in HEADLINES if metric in arms.get("federated", {})]:
                cells = [_cell(arms.get(arm, {}).get(metric)) for arm in ARMS]
                if set(cells) != {"-"}:
                    table.add_row(task, site, metric, *cells)
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print(f"Report, with intervals: {out / 'report.html'}", soft_wrap=True)


def _cell(figure: Mapping[str, Any] | None) -> str:
    return f"{figure['value']:.3f}" if figure and figure["value"] is not None else "-"
