"""Drafting the source file of a bare table from its headers."""

import itertools
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glaucofed_clients.ingest import photos
from glaucofed_clients.ingest.columns import WORDS
from glaucofed_clients.ingest.headers import squash
from glaucofed_clients.ingest.numbers import MISSING, plain_code
from glaucofed_clients.ingest.points import BLIND_SPOTS
from glaucofed_clients.ingest.source import Column, Source
from glaucofed_clients.ingest.table import Table
from glaucofed_clients.ingest.vocabulary import SECTORS, Match, Vocabulary, point_places
from glaucofed_clients.records import IMAGES
from glaucofed_common.errors import InputError
from glaucofed_common.files import private_folder, write_file

_PERSON = re.compile(r"[^\W\d_]{2,}[ ,^]+[^\d_]{2,}")
_DEVICES = {"averagethickness": "Cirrus", "gcaverage": "Cirrus", "rnflmeang": "Spectralis", "slv": "Octopus"}


@dataclass(frozen=True)
class Remarks:
    """What a draft leaves to the user. Questions stop the import."""

    questions: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)


def draft_source(source: Source, table: Table, vocabulary: Vocabulary, data: Path) -> tuple[Source, Remarks]:
    header, remarks = table.header, Remarks()
    figures = sum(not any(map(str.isalpha, name)) for name in header.names if name)
    if figures > len(header.names) / 3 and not vocabulary.score(header):
        raise InputError(f"{table.path}: it has no header; add a first row that names the columns")
    groups: dict[tuple[str, str | None], list[Match]] = defaultdict(list)
    for match in vocabulary.matches(header):
        if doubt := _doubt(match, table, data):
            remarks.comments.append(f"'{header.names[match.place]}' is not read as {match.name}: {doubt}")
        else:
            groups[match.name, match.side].append(match)
    columns: dict[str, dict[str, Any]] = {}
    for (name, side), matches in groups.items():
        best = [match.place for match in matches if match.rank == min(match.rank for match in matches)]
        if len(best) > 1:
            rivals = " and ".join(f"'{header.own_name(place)}'" for place in best)
            remarks.questions.append(
                f"{table.path}: {rivals} could each be {name}; choose one, or list them in `first`"
            )
        own = {"column": header.own_name(best[0]), **_settings(name, best[0], table, data)}
        if side or ((name, "right") not in groups and (name, "left") not in groups):
            columns[name] = columns.get(name, {}) | {side: own} if side else own
    if (points := point_places(header)) and "field_mean_sensitivity" not in columns:
        columns["field_mean_sensitivity"] = {"points": [f"{header.names[points[0]]}..{header.names[points[-1]]}"]}
        if len(points) not in BLIND_SPOTS:
            del columns["field_mean_sensitivity"]
            remarks.comments.append(f"{len(points)} field points are no known pattern; map them with `blind_spot`")
    for name, sectors in SECTORS.items():
        if name not in columns and all(map(header.places, sectors)):
            columns[name] = {"mean": list(sectors)}
    if "date" not in columns or "age" in columns:
        columns.pop("birth_date", None)
    if "eye" in columns and any(side for _, side in groups):
        remarks.questions.append(f"{table.path}: it has a column for the eye and columns per eye; remove either")
    if not set(columns) - {"patient", "eye", "date", "birth_date", "interval", "visit", "device"}:
        remarks.questions.append(f"{table.path}: no header is a known biomarker, label or image; map the columns")
    device = next((one for name in header.names for key, one in _DEVICES.items() if squash(name).startswith(key)), None)
    mapped = {name: Column.model_validate(column) for name, column in columns.items()}
    keys = {
        "table": str(table.path.absolute()),
        "sheet": table.sheet,
        "device": source.device or device,
        "columns": mapped,
    }
    return source.model_copy(update={key: value for key, value in keys.items() if value is not None}), remarks


def _doubt(match: Match, table: Table, data: Path) -> str | None:
    """Why a column is not what its header suggests."""
    if match.name not in ("patient", "sex", *IMAGES, "field_md", "field_psd"):
        return None
    cells = {plain_code(cell) for cell in table.column(match.place).head(2000).dropna().unique()} - set(MISSING)
    vague = squash(table.header.names[match.place]) in ("patient", "participant", "subject")
    if vague and sum(bool(_PERSON.fullmatch(cell)) for cell in cells) > len(cells) / 2:
        return "it holds names, which are never stored"
    if match.name == "sex" and not cells <= set(WORDS["sex"]):
        return 'say what its codes mean, as in values = { 1 = "female", 2 = "male" }'
    if match.name in IMAGES and match.rank and not any(cell.endswith((*photos.SUFFIXES, ".dcm")) for cell in cells):
        return None if _settings(match.name, match.place, table, data) else "it names no image files"
    if match.name in ("field_md", "field_psd") and match.rank and cells == {"0", "1"}:
        return "it holds only 0 and 1"
    return None


def _settings(name: str, place: int, table: Table, data: Path) -> dict[str, Any]:
    """What a header, or the files at hand, spell out."""
    if name in ("date", "birth_date") and table.header.places("EXAMINATIONDATE") and table.header.places("EYENUMBER"):
        return {"order": "dmy"}  # EyeSuite
    if name in IMAGES and len(cells := table.column(place).dropna()) and not Path(cells.iloc[0]).is_absolute():
        nearby = [data, *itertools.islice(data.glob("*/"), 200), *itertools.islice(data.glob("*/*/"), 200)]
        folders = [folder for folder in nearby if photos.is_file(photos.locate(folder, cells[:1])[0])]
        if folders[:1] == [data] or len(folders) == 1:
            return {"folder": str(folders[0].absolute())}
    return {}


def write_draft(folder: Path, stem: str, source: Source, remarks: Remarks, ignored: list[str]) -> Path:
    """A draft that was there already may have been corrected, so it is never overwritten."""
    keys = source.model_dump(exclude_unset=True, exclude_none=True)
    columns = keys.pop("columns")
    lines = ["# Drafted from the table's headers. Correct it, and import this file in place of the table."]
    lines += [f"{key} = {_toml(value)}" for key, value in {"name": stem, **keys}.items()]
    lines += ["", "[columns]", *(f"{name} = {_toml(column)}" for name, column in columns.items()), ""]
    lines += [f"# {remark}" for remark in [*remarks.comments, *(f"Ignored: {name}" for name in ignored)]]
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f]", " ", "\n".join(lines)) + "\n"
    names = itertools.chain([f"{stem}.toml"], (f"{stem}-{number}.toml" for number in itertools.count(2)))
    paths = (private_folder(folder) / name for name in names)
    path = next(path for path in paths if not path.exists() or path.read_bytes() == text.encode())
    write_file(path, text, durable=False)
    return path


def _toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if list(value) == ["column"]:
        return _toml(value["column"])
    return "{ " + ", ".join(f"{key} = {_toml(inner)}" for key, inner in value.items()) + " }"
