"""Drafting the source file of a bare table from its headers."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from glaucofed_clients.ingest import photos
from glaucofed_clients.ingest.columns import WORDS
from glaucofed_clients.ingest.headers import Header, split_unit, squash
from glaucofed_clients.ingest.numbers import MISSING, plain_code
from glaucofed_clients.ingest.points import BLIND_SPOTS
from glaucofed_clients.ingest.source import ROLES, Column, Source
from glaucofed_clients.ingest.table import Table
from glaucofed_clients.records import IMAGES
from glaucofed_common import units
from glaucofed_common.catalogue import Biomarker
from glaucofed_common.errors import InputError
from glaucofed_common.files import private_folder, write_file

# Of two columns that fit, the one whose header comes first here is taken.
# A role's own name comes before all, unless it is listed.
ROLE_SYNONYMS = {
    "patient": "patient id, patient number, patient no, pat id, pid, mrn, medical record number, hospital number, "
    "hospital no, participant id, subject id, subject number, patient, participant, subject, id",
    "eye": "laterality, side, eye id, eye number, study eye, rl, od os",
    "date": "exam date, examination date, visit date, test date, scan date, date of exam, date of examination, "
    "date of visit, encounter date, acquisition date, study date, date time",
    "visit": "visit number, visit no",
    "birth_date": "dob, date of birth",
    "label": "glaucoma, glaucomatous, has glaucoma, diagnosis",
    "sex": "gender",
    "device": "instrument, acquisition device",
    "photo": "image, image name, image file, fundus, fundus photo, cfp, corresponding cfp, file name, file",
    "vessel_mask": "mask",
}
_SIDE = r"(od|os|right|left|re|le|r|l)(?:[ _]eye)?"
_SIDED = re.compile(rf"(.+?)[\W_]+{_SIDE}\W*|{_SIDE}[\W_]+(.+)", re.IGNORECASE)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")  # as in "iopOD"
_PERSON = re.compile(r"[^\W\d_]{2,}[ ,^]+[^\d_]{2,}")
_POINT = re.compile(r"(l|s|p|vf|loc|sens|point|sensitivity)(\d+)")
_SECTORS = {"rnfl_superior": ("RNFLMean_TS", "RNFLMean_NS"), "rnfl_inferior": ("RNFLMean_TI", "RNFLMean_NI")}
_DEVICES = {"averagethickness": "Cirrus", "gcaverage": "Cirrus", "rnflmeang": "Spectralis", "slv": "Octopus"}


@dataclass(frozen=True)
class Match:
    name: str
    side: str | None
    rank: int  # 0 for the name itself, then by the order of its synonyms
    place: int


@dataclass(frozen=True)
class Vocabulary:
    known: Mapping[str, Biomarker]

    @cached_property
    def _names(self) -> dict[str, tuple[str, int]]:
        listed = {role: ROLE_SYNONYMS.get(role, role).split(", ") for role in ROLES}
        spellings = {role: names if role in names else [role, *names] for role, names in listed.items()}
        spellings |= {name: [name, *one.synonyms, one.title or name] for name, one in self.known.items()}
        ranked = [(rank, name, text) for name, texts in spellings.items() for rank, text in enumerate(texts)]
        # A biomarker's synonyms are equals: where two columns fit, it is the user who chooses.
        return {
            squash(text): (name, rank if name in ROLES else min(rank, 1)) for rank, name, text in sorted(ranked)[::-1]
        }

    def matches(self, header: Header) -> list[Match]:
        found = []
        for place, whole in enumerate(header.names):
            (text, unit), side = split_unit(whole[:200]), None
            if squash(text) not in self._names and (sided := _SIDED.fullmatch(_HUMP.sub(" ", text))):
                text = split_unit(sided[1] or sided[4])[0]
                side = "right" if WORDS["eye"][(sided[2] or sided[3]).lower()] == 1 else "left"
            spellings = [text]
            if header.lower and header.lower[place]:  # "OCT RNFL thickness/Mean" as "RNFL Mean", or else as "Mean"
                upper, lower = text.rpartition("/")[0], split_unit(header.lower[place])[0]
                spellings += [*(word + lower for word in upper.split()), lower]
            name, rank = next((self._names[squash(one)] for one in spellings if squash(one) in self._names), ("", 0))
            if name and (name in ("age", "interval") or not units.is_time(unit)):  # "MD/year" is a slope
                found.append(Match(name, None if name in ("patient", "eye", "device") else side, rank, place))
        return found

    def score(self, header: Header) -> int:
        return len({(match.name, match.side) for match in self.matches(header)})

    def choose(self, header: Header) -> list[int]:
        sectors = [place for pair in _SECTORS.values() for name in pair for place in header.places(name)]
        return [match.place for match in self.matches(header)] + _point_places(header) + sectors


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
    if (points := _point_places(header)) and "field_mean_sensitivity" not in columns:
        columns["field_mean_sensitivity"] = {"points": [f"{header.names[points[0]]}..{header.names[points[-1]]}"]}
        if len(points) not in BLIND_SPOTS:
            del columns["field_mean_sensitivity"]
            remarks.comments.append(f"{len(points)} field points are no known pattern; map them with `blind_spot`")
    for name, sectors in _SECTORS.items():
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
    if match.name == "patient" and sum(bool(_PERSON.fullmatch(cell)) for cell in cells) > len(cells) / 2:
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


def _point_places(header: Header) -> list[int]:
    """The longest run of numbered columns such as l1 to l54, if it is long enough for a visual field."""
    numbered = [(place, _POINT.fullmatch(squash(name))) for place, name in enumerate(header.names)]
    keyed = [((found[1], place - int(found[2])), place) for place, found in numbered if found]
    runs = [[place for _, place in run] for _, run in itertools.groupby(keyed, key=lambda pair: pair[0])]
    longest = max(runs, key=len, default=[])
    return longest if len(longest) >= 50 else []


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
