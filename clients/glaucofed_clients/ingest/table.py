"""A table as text, whatever file it came from."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glaucofed_clients.ingest.headers import Header
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array

Choose = Callable[[Header], Sequence[int]]  # the columns to keep
_SUMMARY = re.compile(
    r"(?:(?:grand )?totals?|sum|mean|average|median|count|min|max|sd|std):?"
    r"|(?:total|notes?|source|exported|generated|printed)[: ].*|n ?=.*|#+ .*|`+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Table:
    path: Path
    header: Header
    cells: dict[int, pa.ChunkedArray]  # stripped text, by a column's place in the header; null where a cell is empty
    positions: Array  # (rows,) among the rows below the header, from 0, where rows of empty cells count too
    sheet: str | None = None
    files: Sequence[Path] = ()  # where rows come from documents: each row's file
    decimal: str | None = None  # where the kind of file settles it

    def __len__(self) -> int:
        return len(self.positions)

    def column(self, place: int) -> pd.Series:
        return pd.Series(pd.array(self.cells[place], dtype="str"))

    def keep_only(self, places: Collection[int]) -> None:
        """Text takes more room than the numbers read from it, so it goes as soon as it can."""
        for place in set(self.cells).difference(places):
            del self.cells[place]
        pa.default_memory_pool().release_unused()

    def name(self, row: int) -> str:
        """The file of a row, counted from 0."""
        return str(self.files[row] if self.files else self.path)

    def without_summary(self, keys: Collection[int]) -> Self:
        """Less the last rows that start with a word such as "Total", and have no other cell in the columns `keys`."""
        count = len(self)
        while count > 1:
            filled = [place for place in sorted(self.cells) if self.cells[place][count - 1].is_valid]
            word = self.cells[filled[0]][count - 1].as_py() if filled else ""
            if not _SUMMARY.fullmatch(word) or any(place in keys for place in filled[1:]):
                break
            count -= 1
        cells = {place: column[:count] for place, column in self.cells.items()}
        return replace(self, cells=cells, positions=self.positions[:count])

    def with_blank_rows(self, files: Sequence[Path]) -> Self:
        """A table of documents, with an empty row more for each of `files`."""
        cells = {
            place: pa.chunked_array([*column.chunks, pa.nulls(len(files), column.type)])
            for place, column in self.cells.items()
        }
        return replace(self, cells=cells, positions=np.arange(len(self) + len(files)), files=[*self.files, *files])


def gather(path: Path, header: Header, batches: Iterable[pa.RecordBatch], places: Sequence[int]) -> Table:
    """The chosen columns, less the rows that are blank or repeat the header."""
    kept, masks, places = [], [], list(dict.fromkeys([0, *places]))
    for batch in batches:
        columns = {place: _stripped(batch.column(place)) for place in places}
        wanted = pa.repeat(False, len(batch))
        for place in [*columns, *range(batch.num_columns)]:
            column = columns[place] if place in columns else _stripped(batch.column(place))
            wanted = pc.or_(wanted, pc.fill_null(pc.not_equal(column, header.names[place]), False))
            if pc.all(wanted).as_py():
                break
        masks.append(wanted)
        kept.append({place: column.filter(wanted) for place, column in columns.items()})
    positions = np.flatnonzero(pa.chunked_array(masks, pa.bool_()).to_numpy())
    if not len(positions):
        raise InputError(f"{path}: there are no rows below the header")
    chunks = {place: pa.chunked_array([batch.pop(place) for batch in kept]) for place in places}
    return Table(path, header, chunks, positions)


def _stripped(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim(column, " \t\r\n\xa0\u202f\u200b\ufeff\u3000\0")
    return pc.if_else(pc.equal(text, ""), None, text)
