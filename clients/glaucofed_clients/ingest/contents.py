"""What a reader finds in one document."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from glaucofed_common.errors import InputError

Record = dict[str, str | float | None]  # by role and biomarker, in the catalogue's units

SNOMED_SIDES = {"24028007": "right", "7771000": "left", "18944008": "right", "8966001": "left"}  # a side, or an eye


@dataclass(frozen=True)
class Contents:
    records: list[Record] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # records that were refused, and why
    skipped: list[str] = field(default_factory=list)  # kinds of record that are no biomarker


def one_eye(named: Iterable[str | None], where: object) -> str | None:
    """The eye that all who name one agree on."""
    eyes = set(named) - {None}
    if len(eyes) > 1:
        raise InputError(f"{where}: it names both the right and the left eye for one measurement; correct the export")
    return eyes.pop() if eyes else None
