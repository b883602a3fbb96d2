"""The source file: what a table's columns mean."""

import codecs
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.records import FIXED_COLUMNS, IMAGES, LABELS
from glaucofed_common import units
from glaucofed_common.catalogue import CATALOGUE, Biomarker
from glaucofed_common.config import Strict
from glaucofed_common.errors import suggest

ROLES = ("patient", "eye", "date", "interval", "visit", "birth_date", *LABELS, "sex", "device", *IMAGES)
SIDES = ("right", "left")

Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]

_ORIGINS = ("column", "first", "mean", "points", "value")
_ANY_ROLE = {"column", "first", "value", "right", "left", "missing", "pattern"}
_FURTHER_KEYS = {
    "patient": ("prefix",),
    **dict.fromkeys(("eye", "sex", "visit", *LABELS), ("values",)),
    **dict.fromkeys(("date", "birth_date"), ("order",)),
    **dict.fromkeys(IMAGES, ("folder", "device")),
    "interval": ("unit", "values"),
    "device": ("of",),
}
_BIOMARKER_KEYS = ("mean", "points", "blind_spot", "mirrored", "values", "scale", "unit", "device")


class Column(Strict):
    """Where one role or biomarker comes from. Plain text stands for `{ column = TEXT }`."""

    column: Text | None = None
    first: tuple[Text, ...] = ()  # the first of these that is filled
    mean: tuple[Text, ...] = ()
    points: tuple[Text, ...] = ()  # a field's sensitivities; "FIRST..LAST" names a run of columns
    value: Text | None = None  # the same in every row
    right: "AnyColumn | None" = None  # with `left`, for both eyes on one row
    left: "AnyColumn | None" = None
    values: dict[str, str | float] = Field(default_factory=dict)
    missing: tuple[Text, ...] = ()
    pattern: str | None = None  # its first group is the value
    prefix: str = ""  # of patient ids, where two sources give the same number to different people
    scale: float | None = None
    unit: str | None = None
    order: Literal["dmy", "mdy", "ymd"] | None = None
    folder: str | None = None
    device: str | None = None
    of: tuple[str, ...] = ()  # the fields that a column of devices speaks of; all unless set
    blind_spot: tuple[Text, ...] | None = None
    mirrored: bool = False  # left eyes' points are in their own orientation, not in a right eye's

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(bool(getattr(self, key)) for key in _ORIGINS) + self.wide != 1:
            raise ValueError(f"give exactly one of {', '.join(_ORIGINS)}, or right and left")
        if self.scale == 0:
            raise ValueError("scale: must not be 0")
        try:
            if self.pattern is not None and re.compile(self.pattern).groups != 1:
                raise ValueError("pattern: put one pair of parentheses around the part to keep")
        except re.error as error:
            raise ValueError(f"pattern: not a regular expression: {error}") from None
        return self

    @property
    def wide(self) -> bool:
        return bool(self.right or self.left)

    def of_eye(self, side: str | None) -> "Column | None":
        """The mapping for one eye, which takes the keys that both share. None where that eye has no column."""
        if not self.wide:
            return self
        own: Column | None = getattr(self, side) if side else None
        shared = {key: getattr(self, key) for key in self.model_fields_set - {*SIDES}}
        return own and own.model_copy(update={k: v for k, v in shared.items() if k not in own.model_fields_set})

    def headers(self) -> Iterator[str]:
        """The headers that it names. Of a run of points, the two ends."""
        yield from filter(None, (self.column, *self.first, *self.mean))
        yield from (end for points in self.points for end in points.split(".."))
        yield from (header for side in (self.right, self.left) if side for header in side.headers())


def _spell_out(data: Any) -> Any:
    if isinstance(data, str | int):
        return {"column": data}
    if isinstance(data, list):
        raise ValueError("say how the columns combine, with `{ first = [...] }` or `{ mean = [...] }`")
    if isinstance(data, dict):
        lists = ("points", "missing", "blind_spot", "of")
        return data | {key: [data[key]] for key in lists if isinstance(data.get(key), str | int)}
    return data


AnyColumn = Annotated[Column, BeforeValidator(_spell_out)]
Column.model_rebuild()


class Source(Strict):
    table: str | None = None
    files: str | None = None  # a file, folder or glob of photos, DICOM, Humphrey XML or FHIR
    name: str | None = None  # what `--replace` goes by; the source file's stem unless set
    device: str | None = None
    sheet: str | int | None = None
    header_rows: Literal[1, 2] | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    missing: tuple[Text, ...] = ()
    reliability: Reliability | None = None
    columns: dict[str, AnyColumn] = Field(default_factory=dict)
    biomarkers: dict[str, Biomarker] = Field(default_factory=dict)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            usual = ("utf-8", "utf-16", "cp1252", "latin-1", "cp1250", "cp1251", "gb18030", "cp932")
            raise ValueError(f"'{name}' is not known; {suggest(name, usual)}") from None
        return codecs.lookup(name).name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.table is None) == (self.files is None):
            raise ValueError('table: give either `table = "FILE"`, or `files` for photos, DICOM, XML or FHIR')
        for name, declared in self.biomarkers.items():
            if name in (*ROLES, *FIXED_COLUMNS, "id", "row", "note") or not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
                raise ValueError(f"biomarkers.{name}: use lower-case letters, digits and '_', and no role's name")
            if name in CATALOGUE and units.factor(declared.unit, CATALOGUE[name].unit) != 1:
                raise ValueError(
                    f"biomarkers.{name}.unit: the catalogue holds it in {CATALOGUE[name].unit}; "
                    f'remove this table, and add `unit = "{declared.unit}"` to its column'
                )
        if self.wide and "eye" in self.columns:
            raise ValueError("columns.eye: remove it, since `right` and `left` already say which eye a column is")
        if "birth_date" in self.columns and "date" not in self.columns:
            raise ValueError("columns.birth_date: it serves only to work out the age, which needs `date` as well")
        return self

    @property
    def wide(self) -> bool:
        return any(column.wide for column in self.columns.values())

    def declared(self) -> dict[str, Biomarker]:
        """Its biomarkers. One that the catalogue holds keeps the catalogue's keys that are not given here."""
        return {
            name: CATALOGUE.get(name, own).model_copy(update=own.model_dump(exclude_unset=True))
            for name, own in self.biomarkers.items()
        }


def mapping_faults(source: Source, known: Mapping[str, Biomarker]) -> Iterator[str]:
    """Mistakes under `[columns]` that show only against the biomarkers that are known."""
    for name, both in source.columns.items():
        if name not in ROLES and name not in known:
            yield (
                f"columns.{name}: not a role or a known biomarker; {suggest(name, [*ROLES, *known])} "
                f"To add a biomarker, declare it under [biomarkers.{name}]"
            )
            continue
        for column in filter(None, [both.of_eye(side) for side in SIDES] if both.wide else [both]):
            valid = _ANY_ROLE | set(_FURTHER_KEYS.get(name, _BIOMARKER_KEYS))
            for key in sorted(column.model_fields_set - valid):
                yield f"columns.{name}.{key}: does not apply to {name}; {suggest(key, sorted(valid))}"
            for field in set(column.of) - set(source.columns):
                yield f"columns.{name}.of: '{field}' is not mapped; {suggest(field, source.columns)}"
            target = "days" if name == "interval" else known[name].unit if name in known else None
            if target and column.unit and units.factor(column.unit, target) is None:
                advice = suggest(column.unit, units.alternatives(target))
                yield f"columns.{name}.unit: '{column.unit}' does not convert to {target}; {advice}"
