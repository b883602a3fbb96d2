"""CSV and TSV files."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from glaucofed_clients.ingest import limits
from glaucofed_clients.ingest.headers import Header, Score, find_header
from glaucofed_clients.ingest.source import Source
from glaucofed_clients.ingest.table import Choose, Table, gather, text_batch
from glaucofed_common.errors import InputError

DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: Header
    lines: int  # above the data


def read_delimited(path: Path, source: Source, score: Score, choose: Choose) -> Table:
    limits.check_size(path, limits.TABLE_BYTES)
    encoding = "utf-8-sig" if source.encoding == "utf-8" else source.encoding
    try:
        top = _first_lines(path, encoding)
        layouts = [_layout(path, top, delimiter, score, source.header_rows) for delimiter in DELIMITERS]
        layout = max(layouts, key=lambda layout: (score(layout.header), len(layout.header.names)))
        places = choose(layout.header)
        try:
            return gather(path, layout.header, _regular(path, source.encoding, layout), places)
        except pa.ArrowInvalid:
            return gather(path, layout.header, _irregular(path, encoding, layout), places)
    except UnicodeError:
        raise InputError(
            f"{path}: not {source.encoding.upper()} text. If it is a table, save it as UTF-8 or name its encoding "
            'in the source file, such as `encoding = "cp1252"` or `encoding = "utf-16"`'
        ) from None


def _first_lines(path: Path, encoding: str) -> str:
    with path.open(encoding=encoding, newline="") as file:
        lines = [file.readline(limits.LINE_BYTES) for _ in range(limits.TITLE_ROWS + 2)]
    if sum(line.count("\0") for line in lines) > sum(map(len, lines)) / 4:  # UTF-16, or no text
        raise UnicodeError
    if any(len(line) == limits.LINE_BYTES for line in lines):
        raise InputError(f"{path}: a line is over the limit of {limits.LINE_BYTES:,} characters; is it a table?")
    return "".join(lines)


def _layout(path: Path, top: str, delimiter: str, score: Score, header_rows: int | None) -> Layout:
    reader = csv.reader(io.StringIO(top, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(row, reader.line_num) for row in reader]
    except csv.Error:
        rows = []
    limits.check_columns(path, max((len(row) for row, _ in rows), default=0))
    header = find_header([row for row, _ in rows], score, header_rows)
    return Layout(delimiter, header, rows[min(header.start, len(rows)) - 1][1] if rows else 0)


def _regular(path: Path, encoding: str, layout: Layout) -> Iterator[pa.RecordBatch]:
    """The fast way, for a file whose rows are as long as its header and whose cells hold no quote or line break."""
    names = [str(place) for place in range(len(layout.header.names))]
    with pa.OSFile(str(path)) as file:  # given a path, pyarrow would unpack by suffix
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.lines, encoding=encoding, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            texts = [column.buffers()[2].to_pybytes() for column in batch.columns]
            if any(b'"' in text or b"\n" in text for text in texts):
                raise pa.ArrowInvalid("a quote may be open")
            yield batch


def _irregular(path: Path, encoding: str, layout: Layout) -> Iterator[pa.RecordBatch]:
    rows = _checked_rows(path, encoding, layout)
    while batch := list(itertools.islice(rows, 20_000)):
        yield text_batch(batch, len(layout.header.names))


def _is_data(row: list[str]) -> bool:
    """Rather than a blank line, or a remark below the table."""
    return len(row) > 1 or len("".join(row).split()) == 1


def _checked_rows(path: Path, encoding: str, layout: Layout) -> Iterator[list[str]]:
    """Rows may leave out empty cells at their end. A longer row, an open quote or a last row cut short is refused."""
    width, last, short = len(layout.header.names), "", 0
    spaced = re.compile(rf'" +(?=[{re.escape(layout.delimiter)}\r\n]|$)')  # after a closing quote
    with path.open(encoding=encoding, newline="") as file:
        lines = ((last := spaced.sub('"', line)) for line in itertools.islice(file, layout.lines, None))
        reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if any(map(str.strip, row[width:])):
                    raise csv.Error(
                        f"it has {len(row)} cells and the header {width}; quote a cell that holds a delimiter"
                    )
                if len(row) < width and not last.endswith(("\n", "\r")) and not short and _is_data(row):
                    raise csv.Error("the file ends in the middle of a row; export it again")
                short += 0 < len(row) < width
                if row:
                    yield row
        except csv.Error as error:
            raise InputError(f"{path}: line {layout.lines + reader.line_num}: {error}") from None
