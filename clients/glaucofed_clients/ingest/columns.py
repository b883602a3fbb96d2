"""One mapped column of a table, as text, codes, dates or numbers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from glaucofed_clients.checks.values import SetAside
from glaucofed_clients.ingest.dates import OrderNeeded, read_dates
from glaucofed_clients.ingest.headers import Header, split_unit, squash
from glaucofed_clients.ingest.numbers import MISSING, DecimalNeeded, normalised, plain_code, read_numbers
from glaucofed_clients.ingest.source import Column, Source
from glaucofed_clients.ingest.table import Table
from glaucofed_clients.records import LABELS
from glaucofed_common import units
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.messages import Array

# The words that need no mapping, and the store's code for each.
_EYES = {"right": 1, "left": 2, "both": 0, "od": 1, "os": 2, "ou": 0, "r": 1, "l": 2, "re": 1, "le": 2}
_EYES |= {"righteye": 1, "lefteye": 2, "botheyes": 0}
_SEXES = {"female": 0, "male": 1, "f": 0, "m": 1, "woman": 0, "man": 1, "other": np.nan, "o": np.nan, "u": np.nan}
WORDS: dict[str, Mapping[str, float]] = {"eye": _EYES, "sex": _SEXES}
WORDS |= {label: {"0": 0, "1": 1, "false": 0, "true": 1} for label in LABELS}
_MEANINGS = {"eye": '"right" or "left"', "sex": '"female" or "male"'} | dict.fromkeys(LABELS, "1 (glaucoma) or 0")
_HEMIFIELD = {"within normal limits": 0, "wnl": 0, "borderline": 1, "outside normal limits": 2, "onl": 2}
GAP_CODES = (888, 999, 6666, 9999)
STRAY = 0.02  # up to this share of unknown codes are slips of the pen; more are a coding that must be explained


def places_of(header: Header, names: tuple[str, ...]) -> list[int]:
    """The columns that the names stand for, where "FIRST..LAST" is a run of them."""
    places: list[int] = []
    for name in names:
        ends = [header.places(end)[0] for end in ([name] if header.places(name) else name.split(".."))]
        places += range(min(ends), max(ends) + 1)
    return places


def used_places(header: Header, column: Column) -> list[int]:
    own = places_of(header, (*filter(None, [column.column]), *column.first, *column.mean, *column.points))
    return own + [place for side in (column.right, column.left) if side for place in used_places(header, side)]


@dataclass(frozen=True)
class ColumnReader:
    """Every result is (rows,). What cannot be read is a gap there, and is added to `aside`."""

    table: Table
    source: Source
    where: Path  # the source file
    name: str  # the role or biomarker
    column: Column
    aside: list[SetAside] = field(default_factory=list)

    def fail(self, text: str) -> NoReturn:
        raise InputError(f"{self.where}: columns.{self.name}: {text}")

    @property
    def places(self) -> list[int]:
        return used_places(self.table.header, self.column)

    @property
    def title(self) -> str:
        """Its columns, for people."""
        names = [self.table.header.names[place] for place in self.places]
        return f"{names[0]}..{names[-1]}" if len(names) > 4 else ", ".join(names) or f"= {self.column.value}"

    @property
    def missing(self) -> tuple[str, ...]:
        return (*self.column.missing, *(() if self.name == "patient" else self.source.missing))

    def cells(self, place: int | None) -> pd.Series:
        if place is None:
            return pd.Series(self.column.value, index=range(len(self.table)), dtype="str")
        cells = self.table.column(place)
        if self.column.pattern is None:
            return cells
        found = cells.str.extract(self.column.pattern, re.IGNORECASE, expand=False)
        if found.isna().all():
            self.fail(f"pattern: it matches no cell of '{self.title}'")
        return found

    def distinct(self) -> tuple[Array, pd.Series]:
        """Per row a place among the distinct texts, or -1 for a gap; and those texts."""
        gaps = [*MISSING, *(spelling for code in self.missing for spelling in (code.lower(), f"{code}.0"))]
        first, *others = [self.cells(place) for place in self.places] or [self.cells(None)]
        for other in others:
            first = first.mask(first.isna() | first.str.lower().isin(gaps), other)
        place, texts = pd.factorize(normalised(first))
        kept = ~texts.str.lower().isin(set(gaps) - {code.lower() for code in self.column.values})
        return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[place], pd.Series(texts[kept])

    def set_aside(self, wrong: Array, cells: Array, reason: str) -> None:
        if wrong.any():
            self.aside.append(SetAside(self.name, np.flatnonzero(wrong), cells[wrong], reason))

    def coded(self) -> Array:
        """An eye, a sex or a label, in the store's codes."""
        place, texts = self.distinct()
        words, own = WORDS[self.name], {}
        for code, meaning in self.column.values.items():
            if plain_code(str(meaning)) not in words:
                self.fail(f"values: {code} = {meaning!r}: use {_MEANINGS[self.name]}; {suggest(str(meaning), words)}")
            own[plain_code(code)] = words[plain_code(str(meaning))]
        codes = [plain_code(text) for text in texts.tolist()]
        usual = [squash(code) if code[:1].isalpha() else code for code in codes]  # "O.D."
        # A table has a coding of its own where `values` contradicts the usual one, or both together leave one meaning.
        meanings = {own.get(code, words.get(word)) for code, word in zip(codes, usual, strict=True)} - {None}
        merged = len(meanings) == 1 and any(code not in words and code in codes for code in own)
        if merged or any(words.get(code, meaning) != meaning for code, meaning in own.items() if meaning == meaning):
            words = {}
        values = np.array(
            [own.get(code, words.get(word, -1)) for code, word in zip(codes, usual, strict=True)] + [np.nan]
        )
        unknown = values[place] == -1
        filled, kinds = (place >= 0).sum(), set(values[values >= 0])
        if unknown.any() and (len(kinds) < 2 or unknown.sum() > max(1, STRAY * filled)):
            listed = texts[values[:-1] == -1].head(6).tolist()
            self.fail(
                f"'{self.title}' holds {', '.join(map(repr, listed))}, and a meaning is never guessed. Add "
                f"`values = {{ {', '.join(f'{text!r} = ...' for text in listed)} }}` with {_MEANINGS[self.name]} "
                "for each, or list those that say nothing in `missing`"
            )
        self.set_aside(unknown, np.append(texts.to_numpy(), "")[place], "an unknown code; map it with `values`")
        return np.where(unknown, np.nan, values[place])

    def days(self) -> Array:
        """Dates, as days since 1970."""
        place, texts = self.distinct()
        try:
            days = np.append(read_dates(texts.tolist(), self.column.order, born=self.name == "birth_date"), np.nan)[
                place
            ]
        except OrderNeeded as error:
            sample = "" if self.name == "birth_date" else f" ('{error}')"
            self.fail(f"'{self.title}' does not settle day against month{sample}; add `order = \"dmy\"`, mdy or ymd")
        if self.name == "date" and len(texts) and np.isnan(days).all():
            self.fail(f"'{self.title}' holds no whole date; write dates such as 2024-03-31, or correct `order`")
        shown = np.append(texts.to_numpy(), "") if self.name == "date" else np.full(len(texts) + 1, "")
        self.set_aside(np.isnan(days) & (place >= 0), shown[place], "not a date")
        return days

    def stated_unit(self, place: int | None, wanted: str) -> str | None:
        """The mapping's unit, or else the header's. In "IOP_day" the last word tells when, and is none."""
        if self.column.unit or place is None:
            return self.column.unit
        unit = split_unit(self.table.header.names[place])[1]
        return None if units.is_time(unit) and not units.is_time(wanted) else unit

    def numbers_at(
        self, place: int | None, unit: str, high: float | None, words: Mapping[str, float] | None = None
    ) -> Array:
        """One column in `unit`, in which no value is above `high`."""
        cells = self.cells(place)
        stated = (self.stated_unit(place, unit) if self.column.scale in (None, 1, -1) else self.column.unit) or unit
        factor = units.factor(stated, unit) or self.fail(
            f"'{self.title}' is in {stated}, which does not convert to {unit}; name another column, or add `unit`"
        )
        factor *= self.column.scale or 1
        small = high is not None and high <= 1000 * abs(factor)
        codes = {**(_HEMIFIELD if self.name == "field_ght" else words or {})}
        for code, number in self.column.values.items():
            codes[code] = self.fail(f"values: {code} = {number!r}: use a number") if isinstance(number, str) else number
        try:
            decimal = self.source.decimal or self.table.decimal
            values, wrong = read_numbers(
                cells, unit=stated, decimal=decimal, small=small, missing=self.missing, words=codes
            )
        except DecimalNeeded as error:
            self.fail(
                f'the comma in \'{error}\' may mark decimals or thousands; add `decimal = ","` or `"."` at the top'
            )
        if wrong.sum() > 2 and np.isnan(values).all():
            self.fail(f"'{self.title}' holds no numbers; name another column, or give its codes numbers with `values`")
        if wrong.any():
            self.set_aside(wrong, cells.to_numpy(), "not a number; give it one with `values`, or list it in `missing`")
        return values if factor == 1 else (values * factor).round(10) + 0.0

    def measured(self, place: int | None, biomarker: Biomarker) -> Array:
        """One column, less the codes for a gap. They must go before columns are combined, which would hide them."""
        values = self.numbers_at(place, biomarker.unit, biomarker.high)
        typical, spread = biomarker.typical, biomarker.spread
        far = [code for code in GAP_CODES if typical is not None and spread and abs(code - typical) > 8 * spread]
        coded = np.isin(np.abs(values), far)
        if len(self.places) > 1 and biomarker.low is not None and biomarker.low >= 0:
            coded |= values < 0
        self.set_aside(coded, values, "no possible measurement, but a usual code for a gap; list it in `missing`")
        return np.where(coded, np.nan, values)

    def numbers(self, biomarker: Biomarker) -> Array:
        columns = [self.measured(place, biomarker) for place in self.places] or [self.measured(None, biomarker)]
        if self.column.mean:  # of all its parts, or not at all
            return np.asarray(np.mean(columns, axis=0))
        first, *others = columns
        for other in others:
            first = np.where(np.isnan(first), other, first)
        return first
