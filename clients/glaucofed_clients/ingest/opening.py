"""From the file that a user names to its source and its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from glaucofed_clients.checks.findings import some_rows
from glaucofed_clients.ingest import recognise, workbooks
from glaucofed_clients.ingest.columns import used_places
from glaucofed_clients.ingest.delimited import read_delimited
from glaucofed_clients.ingest.documents import NAMING, is_document, read_documents
from glaucofed_clients.ingest.headers import Header, Score
from glaucofed_clients.ingest.report import Refused
from glaucofed_clients.ingest.source import Column, Source, mapping_faults
from glaucofed_clients.ingest.table import Choose, Table
from glaucofed_clients.ingest.vocabulary import Vocabulary
from glaucofed_clients.records import IMAGES
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.config import load
from glaucofed_common.errors import InputError, suggest

IDENTIFYING = ("patient", "eye", "date", *IMAGES)  # a row of totals has none of these


@dataclass(frozen=True)
class Opened:
    source: Source
    where: Path  # the source file, or else the data file
    data: Path  # where the source's paths start
    table: Table
    known: Mapping[str, Biomarker]
    draft: Path | None = None  # the source file that was written for a table without a mapping
    unread: list[Refused] = field(default_factory=list)  # documents, or parts of them
    skipped: list[str] = field(default_factory=list)  # kinds of file and of record that hold no biomarker
    notes: list[str] = field(default_factory=list)

    @property
    def ignored(self) -> list[str]:
        header = self.table.header
        used = {place for column in self.source.columns.values() for place in used_places(header, column)}
        unused = [name for place, name in enumerate(header.names) if name and place not in used]
        return self.skipped if self.table.files else unused


def open_input(
    path: Path,
    data: Path | None,
    known: Mapping[str, Biomarker],
    drafts: Path | None = None,
    without: Sequence[str] = (),
) -> Opened:
    """`path` is a source file, a bare table, a document or a folder.

    A bare table's source file is drafted in `drafts`. The roles in `without` are neither needed nor read.
    """
    if not path.exists():
        raise InputError(f"{path}: there is no such file{_nearest(path)}")
    if path.suffix.lower() == ".toml":
        source = load(Source, path)
    elif path.is_dir() or is_document(path):
        source = Source(files=str(path.absolute()))
    else:
        source = Source(table=str(path.absolute()))
    known, data = {**known, **source.declared()}, data or path.parent
    if faults := list(mapping_faults(source, known)):
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults))
    target, files = _locate(source, path, data)
    if not source.table or target.is_dir() or is_document(target):
        return _open_documents(_less(source, without), path, data, known, target, files)
    if not source.columns:
        opened = _open_bare(source, path, data, known, target, drafts)
        return _without_summary(replace(opened, source=_less(opened.source, without)))
    source = _less(source, without)
    named = [name for column in source.columns.values() for name in column.headers()]
    table = _read_table(target, source, partial(_count_named, named), partial(_choose_named, source, path, target))
    return _without_summary(Opened(source, path, data, table, known))


def _without_summary(opened: Opened) -> Opened:
    columns, header = opened.source.columns, opened.table.header
    keys = [place for role in IDENTIFYING if role in columns for place in used_places(header, columns[role])]
    table = opened.table.without_summary(keys)
    if len(table) == len(opened.table):
        return opened
    rows = some_rows(range(len(table) + 1, len(opened.table) + 1))
    return replace(opened, table=table, notes=[*opened.notes, f"Left out as totals or remarks: {rows}."])


def _locate(source: Source, where: Path, data: Path) -> tuple[Path, list[Path]]:
    """What the source names, and the files and folders that this stands for."""
    key, path = ("table", data / source.table) if source.table else ("files", data / (source.files or ""))
    if path.exists():
        return path, [path]
    if source.files and (paths := sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))))):
        return path, paths
    raise InputError(f"{where}: {key}: there is no {path}{_nearest(path)} Data paths start at {data}; see --data")


def _nearest(path: Path) -> str:
    return f"; {suggest(path.name, [file.name for file in path.parent.iterdir()])}" if path.parent.is_dir() else "."


def _less(source: Source, roles: Sequence[str]) -> Source:
    return source.model_copy(
        update={"columns": {name: one for name, one in source.columns.items() if name not in roles}}
    )


def _open_documents(
    source: Source, where: Path, data: Path, known: Mapping[str, Biomarker], path: Path, paths: list[Path]
) -> Opened:
    found = read_documents(path, paths, data, known)
    table = found.table
    columns = {name: Column(column=name) for name in table.header.names if name not in NAMING}
    if any(role in source.columns for role in IMAGES):  # the source file says what kind its images are
        columns = {name: column for name, column in columns.items() if name not in IMAGES}
    if source.wide:
        raise InputError(
            f"{where}: columns: `right` and `left` are for tables; take the eye from `file` with `pattern`"
        )
    source = source.model_copy(update={"columns": columns | source.columns})
    _choose_named(source, where, path, table.header)
    return Opened(source, where, data, table, known, unread=found.unread, skipped=found.skipped)


def _open_bare(
    source: Source, where: Path, data: Path, known: Mapping[str, Biomarker], path: Path, drafts: Path | None
) -> Opened:
    names = Vocabulary(known)
    try:
        table, undecided = _read_table(path, source, names.score, names.choose), None
    except workbooks.SheetNeeded as error:
        source = source.model_copy(update={"sheet": error.sheets[0]})
        table, undecided = _read_table(path, source, names.score, names.choose), error
    source, remarks = recognise.draft_source(source, table, names, data)
    opened = Opened(source, where, data, table, known, notes=remarks.comments)
    if drafts:
        draft = recognise.write_draft(drafts, where.stem, source, remarks, opened.ignored)
        opened = replace(opened, where=draft, draft=draft)
    if questions := [*([str(undecided)] if undecided else []), *remarks.questions]:
        raise InputError("\n".join([*questions, explain_draft(opened)]))
    return opened


def explain_draft(opened: Opened) -> str:
    """What a bare table was taken for, to end an error with."""
    understood = [f"{name} = {' and '.join(column.headers())}" for name, column in opened.source.columns.items()]
    ignored = opened.ignored
    return "\n".join(
        [
            f"understood: {', '.join(understood) or 'nothing'}",
            f"ignored: {', '.join(ignored[:20]) or 'nothing'}{' and more' * (len(ignored) > 20)}",
            f"Nothing was stored. Correct {opened.draft}, and import that file."
            if opened.draft
            else "Write a source file for this table; `glaucofed site import --dry-run` drafts one.",
        ]
    )


def _read_table(path: Path, source: Source, score: Score, choose: Choose) -> Table:
    read = workbooks.read_workbook if path.suffix.lower() in workbooks.SUFFIXES else read_delimited
    return read(path, source, score, choose)


def _count_named(names: Sequence[str], header: Header) -> int:
    return sum(bool(header.places(name)) for name in names)


def _choose_named(source: Source, where: Path, path: Path, header: Header) -> Sequence[int]:
    faults = []
    for key, column in source.columns.items():
        for name in column.headers():
            if not header.places(name):
                faults.append(f"columns.{key}: {path.name} has no column '{name}'; {suggest(name, header.names)}")
            elif len(header.places(name)) > 1:
                alike = " or ".join(f"'{header.own_name(place)}'" for place in header.places(name))
                faults.append(f"columns.{key}: '{name}' fits several columns of {path.name}; write {alike}")
    if faults:
        raise InputError("\n".join(f"{where}: {fault}" for fault in faults))
    return sorted({place for column in source.columns.values() for place in used_places(header, column)})
