"""What the checks report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "impossible_value", "missingness_leak", "duplicate", "no_patient_id", "sign", "unit", "shortcut", "device_shift"
]


@dataclass(frozen=True)
class Finding:
    """A trap in the data. The message says what was done about it, and holds no patient's id."""

    kind: Kind
    field: str
    message: str


def some_rows(rows: Iterable[int], most: int = 8) -> str:
    """Row numbers for a message: "rows 3, 4 and 20 more"."""
    numbers = sorted(set(rows))
    more = f" and {len(numbers) - most:,} more" if len(numbers) > most else ""
    return f"{'row' if len(numbers) == 1 else 'rows'} {', '.join(map(str, numbers[:most]))}{more}"
