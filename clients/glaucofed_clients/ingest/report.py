"""What an import tells."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from glaucofed_clients.checks.findings import Finding

MOST_LISTED = 10_000


@dataclass(frozen=True)
class Refused:
    """One value that was set aside, or one row or file where `field` is "row" or "file"."""

    row: int | None  # 1 is the first data row
    field: str
    column: str
    value: str
    reason: str
    file: str


@dataclass(frozen=True)
class ImportReport:
    rows_read: int
    rows_stored: int  # of the rows read, those that are now in the store, be it for the first time or again
    rows_added: int  # by how much the store grew; a row with both eyes counts twice
    refused: list[Refused]  # the first MOST_LISTED
    refused_count: int
    findings: list[Finding]
    understood: dict[str, str] = field(default_factory=dict)  # the columns of each role and biomarker
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source_file: Path | None = None  # drafted for a bare table
    dry_run: bool = False

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"source_file": self.source_file and str(self.source_file)}
