"""How large an input may be. Images have their limits in `glaucofed_clients.images`."""

from pathlib import Path

from glaucofed_common.errors import InputError

MIB = 2**20
TABLE_BYTES = 2048 * MIB  # CSV, TSV and NDJSON
WORKBOOK_BYTES = 512 * MIB  # also when unpacked
WORKBOOK_CELLS = 20_000_000  # in the rectangle that a sheet's values span
JSON_BYTES = 256 * MIB  # a bundle, or one line of NDJSON
DICOM_BYTES = 256 * MIB
XML_BYTES = 16 * MIB
LINE_BYTES = MIB  # of a table's first lines
ID_LENGTH = 256
COLUMNS = 5_000
DEPTH = 64  # of XML, JSON and DICOM reports
TITLE_ROWS = 50  # above a table's header


def check_columns(path: Path, count: int) -> None:
    if count > COLUMNS:
        raise InputError(f"{path}: {count:,} columns is over the limit of {COLUMNS:,}; export fewer")


def check_size(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    size = path.stat().st_size
    if not size:
        raise InputError(f"{path}: the file is empty; export it again")
    if size > limit:
        raise InputError(f"{path}: {size // MIB:,} MiB is over the limit of {limit // MIB:,} MiB; split the file")
