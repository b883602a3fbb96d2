"""The roles and biomarkers that a table's headers stand for."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from glaucofed_clients.ingest.columns import WORDS
from glaucofed_clients.ingest.headers import Header, split_unit, squash
from glaucofed_clients.ingest.source import ROLES
from glaucofed_common import units
from glaucofed_common.catalogue import Biomarker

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
_POINT = re.compile(r"(l|s|p|vf|loc|sens|point|sensitivity)(\d+)")
SECTORS = {"rnfl_superior": ("RNFLMean_TS", "RNFLMean_NS"), "rnfl_inferior": ("RNFLMean_TI", "RNFLMean_NI")}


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
        sectors = [place for pair in SECTORS.values() for name in pair for place in header.places(name)]
        return [match.place for match in self.matches(header)] + point_places(header) + sectors


def point_places(header: Header) -> list[int]:
    """The longest run of numbered columns such as l1 to l54, if it is long enough for a visual field."""
    numbered = [(place, _POINT.fullmatch(squash(name))) for place, name in enumerate(header.names)]
    keyed = [((found[1], place - int(found[2])), place) for place, found in numbered if found]
    runs = [[place for _, place in run] for _, run in itertools.groupby(keyed, key=lambda pair: pair[0])]
    longest = max(runs, key=len, default=[])
    return longest if len(longest) >= 50 else []
