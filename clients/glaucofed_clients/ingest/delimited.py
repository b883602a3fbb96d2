"""CSV and TSV files."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from glaucofed_clients.ingest import limits
from glaucofed_clients.ingest.headers import Header, Score, find_header
from glaucofed_clients.ingest.source import Source
from glaucofed_clients.ingest.table import Choose, Table, gather
from glaucofed_common.errors import InputError

DELIMITERS = ",;\t|"
BATCH_CELLS = 500_000


@dataclass(frozen=True)
class Layout:
    """What a file's first rows show."""

    delimiter: str
    header: Header
    lines: int  # above the data
    widest: int  # cells in a row
    ragged: bool  # whether rows leave out the empty cells at their end


def read_delimited(path: Path, source: Source, score: Score, choose: Choose) -> Table:
    limits.check_size(path, limits.TABLE_BYTES)
    try:
        with path.open(encoding="utf-8-sig" if source.encoding == "utf-8" else source.encoding) as file:
            top = _first_lines(path, file)
            delimiters = [delimiter for delimiter in DELIMITERS if delimiter in top] or [","]
            layouts = [_layout(path, top, delimiter, score, source.header_rows) for delimiter in delimiters]
            layout = max(layouts, key=lambda layout: (score(layout.header), len(layout.header.names)))
            table = gather(path, layout.header, _batches(path, file, layout), choose(layout.header))
            _check_end(path, file, layout)
            return table
    except UnicodeError:
        raise InputError(
            f"{path}: not {source.encoding.upper()} text. If it is a table, save it as .xlsx or as UTF-8 CSV, or name "
            'its encoding in the source file, such as `encoding = "cp1252"` or `encoding = "utf-16"`'
        ) from None
    except pd.errors.ParserError as error:
        cause = str(error).partition("C error: ")[2].strip()
        raise InputError(f"{path}: a quote is open, or a row is too long (below the header: {cause})") from None


def _first_lines(path: Path, file: TextIO) -> str:
    lines = [file.readline(limits.LINE_BYTES) for _ in range(limits.TITLE_ROWS + 2)]
    if "\0" in lines[0]:
        raise UnicodeError
    if not any(map(str.strip, lines)):
        raise InputError(f"{path}: the file is empty; export it again")
    if any(len(line) == limits.LINE_BYTES for line in lines):
        raise InputError(f"{path}: a line is over the limit of {limits.LINE_BYTES:,} characters; is it a table?")
    return "".join(lines)


def _layout(path: Path, top: str, delimiter: str, score: Score, header_rows: int | None) -> Layout:
    reader = csv.reader(io.StringIO(top), delimiter=delimiter, skipinitialspace=True)
    try:
        rows, lines = zip(*[(row, reader.line_num) for row in reader], strict=True)
    except csv.Error:
        raise InputError(f"{path}: its first lines are no table; export it again") from None
    widest = max(map(len, rows))
    limits.check_columns(path, widest)
    header = find_header(rows, score, header_rows)
    ragged = any(0 < len(row) < len(header.names) for row in rows[header.start : -1])
    return Layout(delimiter, header, lines[min(header.start, len(lines)) - 1], widest, ragged)


def _batches(path: Path, file: TextIO, layout: Layout) -> Iterator[pa.RecordBatch]:
    """The rows below the header. A spare column catches what a row has too many."""
    width, names = len(layout.header.names), [str(place) for place in range(layout.widest + 1)]
    swallowed = r'\n(?:[^\n{0}]*{0}){{{1}}}.*"\s*$'.format(re.escape(layout.delimiter), width - 1)
    file.seek(0)
    deque(itertools.islice(file, layout.lines), maxlen=0)
    options = {"sep": layout.delimiter, "skipinitialspace": True, "dtype": "str", "na_filter": False}
    for frame in pd.read_csv(file, names=names, index_col=False, chunksize=BATCH_CELLS // len(names), **options):
        columns = [pa.chunked_array(frame[name]).combine_chunks() for name in names]
        for place, column in enumerate(columns):
            if place >= width:
                wrong, fault = r"\S", f"has more cells than the header's {width}; quote a cell that holds a delimiter"
            elif b"\n" in column.buffers()[2].to_pybytes():
                wrong, fault = swallowed, "opens a quote that runs on into later rows; close it"
            else:
                continue
            if (row := pc.index(pc.match_substring_regex(column, wrong), True).as_py()) >= 0:
                raise InputError(f"{path}: row {frame.index[row] + 1} {fault}")
        yield pa.record_batch(columns[:width], names=names[:width])


def _check_end(path: Path, file: TextIO, layout: Layout) -> None:
    """A last line that is short and has no end was cut off, unless it is a remark."""
    file.seek(0)
    (last,) = deque(file, maxlen=1)
    cells = last.split(layout.delimiter)
    remark = len(cells) == 1 and not re.fullmatch(r"[\w.-]+", last.strip())
    if len(cells) < len(layout.header.names) and not (last.endswith(("\n", '"')) or layout.ragged or remark):
        raise InputError(f"{path}: the file ends in the middle of a row; export it again")
