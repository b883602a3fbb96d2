"""A site's data: import, findings and erasure."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glaucofed.cli.site import Folder

if TYPE_CHECKING:
    from rich.progress import Progress

    from glaucofed_clients.checks.findings import Finding
    from glaucofed_clients.ingest import ImportReport

commands = typer.Typer()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
SHOWN = 20


@commands.command("import")
def import_(
    folder: Folder,
    file: Annotated[Path, typer.Argument(help="A source file, or a table, photo, DICOM, XML or FHIR file or folder.")],
    data: Annotated[Path | None, typer.Option(help="Where data paths start. Default: FILE's folder.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report everything, and store nothing.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="First remove what this source stored before.")] = False,
    as_json: AsJson = False,
) -> None:
    """Read a clinic's export into the site, and check it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from glaucofed_clients.ingest import import_file
    from glaucofed_clients.site import Site

    site, console = Site.open(folder), Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        report = import_file(site, file, data, dry_run=dry_run, replace=replace, progress=partial(_show_progress, bar))
    _print([json.dumps(report.as_json())] if as_json else _describe(report))


@commands.command()
def findings(folder: Folder, as_json: AsJson = False) -> None:
    """Show the traps that imports found in the site's data."""
    from glaucofed_clients.site import Site

    found = Site.open(folder).store.findings()
    _print([json.dumps([asdict(finding) for finding in found])] if as_json else _list_findings(found))


@commands.command()
def erase(folder: Folder, patient: Annotated[str, typer.Argument(help="The clinic's own id.")]) -> None:
    """Remove one patient for good, with their photos and all caches."""
    from glaucofed_clients.site import Site

    count = Site.open(folder).store.erase(patient)
    print(f"Erased the patient and {count} examination{'s' * (count != 1)}. Models trained earlier are unchanged.")


def _show_progress(bar: "Progress", done: int, total: int) -> None:
    if not bar.disable:
        bar.update(bar.task_ids[0] if bar.task_ids else bar.add_task("images"), completed=done, total=total)
    elif done == total or done % max(100, total // 10) == 0:
        print(f"images: {done}/{total}", file=sys.stderr)


def _describe(report: "ImportReport") -> list[str]:
    width = max(map(len, report.understood), default=0)
    lines = ["Understood:", *(f"  {name:{width}}  {title}" for name, title in report.understood.items())]
    if report.ignored:
        more = f" and {len(report.ignored) - SHOWN} more" if len(report.ignored) > SHOWN else ""
        lines.append(f"Ignored: {', '.join(report.ignored[:SHOWN])}{more}")
    if report.refused:
        lines.append(f"Set aside ({report.refused_count:,}):")
    for one in report.refused[:SHOWN]:
        place = ", ".join(filter(None, [f"row {one.row}" if one.row else "", one.column and f"column '{one.column}'"]))
        lines.append("  " + ": ".join(filter(None, [place, one.value, one.reason])))
    if report.refused_count > SHOWN:
        lines.append("  ... and more, which --json lists")
    lines += [*_list_findings(report.findings), *(f"Note: {note}" for note in report.notes)]
    if report.source_file:
        lines.append(f"To correct the mapping, edit and import {report.source_file}")
    stored = "would be stored (dry run)" if report.dry_run else "stored"
    return [
        *lines,
        f"{report.rows_read:,} rows read, {report.rows_stored:,} {stored}, {max(report.rows_added, 0):,} new.",
    ]


def _list_findings(found: "list[Finding]") -> list[str]:
    return (
        ["Findings:", *(f"  {one.kind} ({one.field}): {one.message}" for one in found)] if found else ["No findings."]
    )


def _print(lines: Iterable[str]) -> None:
    """A file's text must not steer the terminal."""
    for line in lines:
        print("".join(char if char.isprintable() else "?" for char in line))
