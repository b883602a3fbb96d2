"""Excel workbooks."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from glaucofed_clients.ingest import limits
from glaucofed_clients.ingest.headers import Header, Score, find_header
from glaucofed_clients.ingest.source import Source
from glaucofed_clients.ingest.table import Choose, Table, gather
from glaucofed_common.errors import InputError, suggest

SUFFIXES = (".xlsx", ".xlsm", ".xls")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,8})"[^>/]*>')


class SheetNeeded(InputError):
    """Several sheets could be the one that is meant."""

    def __init__(self, path: Path, sheets: list[str]) -> None:
        super().__init__(f'{path}: the sheets {", ".join(sheets)} all fit; add `sheet = "NAME"` to the source file')
        self.sheets = sheets


def read_workbook(path: Path, source: Source, score: Score, choose: Choose) -> Table:
    limits.check_size(path, limits.WORKBOOK_BYTES)
    try:
        _check_unpacked(path)
        with CalamineWorkbook.from_path(path) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=True) for name in _named(path, names, source.sheet)
            ]
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{path}: not a workbook, or a damaged or locked one ({error}); save it again") from None
    limits.check_columns(path, max((sheet.width for sheet in sheets), default=0))
    headers = {sheet.name: find_header(_top(sheet), score, source.header_rows) for sheet in sheets}
    sheets.sort(key=lambda sheet: -score(headers[sheet.name]))
    if not sheets:
        raise InputError(f"{path}: the workbook has no sheet")
    # Under a source file only a sheet with all of its columns is a rival. In a bare workbook any table is.
    enough = max(score(headers[sheets[0].name]), 1) if source.columns else 2
    if len(rivals := [sheet.name for sheet in sheets if score(headers[sheet.name]) >= enough]) > 1:
        raise SheetNeeded(path, rivals)
    sheet, header = sheets[0], headers[sheets[0].name]
    return replace(gather(path, header, _batches(sheet, header), choose(header)), sheet=sheet.name)


def _named(path: Path, names: list[str], wanted: str | int | None) -> list[str]:
    if wanted is None:
        return names
    found = [name for name in names if name.strip().casefold() == str(wanted).strip().casefold()]
    if not found and isinstance(wanted, int) and wanted > 0:
        found = names[wanted - 1 : wanted]
    if not found:
        raise InputError(f"{path}: sheet: there is no '{wanted}'; {suggest(str(wanted), names)}")
    return found


def _check_unpacked(path: Path) -> None:
    """A small file can unpack to gigabytes, and one far cell makes the reader lay out all the cells before it."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
            raise InputError(f"{path}: it unpacks to over the limit of {limits.WORKBOOK_BYTES:,} bytes; save it as CSV")
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            columns, rows, tail = {b""}, 0, b""
            with archive.open(name) as member:
                while block := member.read(limits.MIB):
                    if cells := _FILLED_CELL.findall(tail + block):
                        letters, numbers = zip(*cells, strict=True)
                        columns.update(letters)
                        rows = max(rows, *map(int, set(numbers)))
                    tail = block[-200:]
            width = max(sum((c - 64) * 26**power for power, c in enumerate(reversed(column))) for column in columns)
            if rows * width > limits.WORKBOOK_CELLS:
                raise InputError(
                    f"{path}: a sheet spans {rows:,} rows and {width:,} columns, which is over the limit of "
                    f"{limits.WORKBOOK_CELLS:,} cells; delete stray cells, or save it as CSV"
                )


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else repr(cell)
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def _top(sheet: CalamineSheet) -> list[list[str]]:
    return [list(map(_text, row)) for row in sheet.to_python(nrows=limits.TITLE_ROWS + 2)]


def _batches(sheet: CalamineSheet, header: Header) -> Iterator[pa.RecordBatch]:
    """The rows below the header. A merged cell, such as an id beside both eyes, counts in each of its rows."""
    rows = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first - top >= header.start and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    below = itertools.islice(rows, header.start, None)
    while batch := list(itertools.islice(below, 20_000)):
        columns = [pa.array(map(_text, column), pa.string()) for column in zip(*batch, strict=True)]
        yield pa.record_batch(columns, names=[str(place) for place in range(len(columns))])
