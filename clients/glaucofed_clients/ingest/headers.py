"""Finding a table's header among its first rows, and a column in the header."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from glaucofed_common.units import is_unit

_IN_BRACKETS = re.compile(r"(?<=\S)\s*[(\[](?!1\W)([^()]+?)[)\]](?![)\]])")
# Not after a number, as in "RNFL 3.5 mm".
_LAST_WORD = re.compile(r"(?<=[^\d\s_,./])[\s_,./]+(?:in[\s_])?(?!ratio)(%|[^\s_,./]{2,}(?: hg)?)\.*$", re.IGNORECASE)


@lru_cache(maxsize=2**14)
def squash(text: str) -> str:
    """A name without its letter case, spaces and punctuation. A plus stays, to tell "False +" from "False -"."""
    return re.sub(r"[^\w+]|_", "", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=2**14)
def split_unit(name: str) -> tuple[str, str | None]:
    """A header such as "CCT (mm)", "CCT [mm] OD" or "cct_mm", as its name and its unit."""
    for pattern in (_IN_BRACKETS, _LAST_WORD) if len(name) < 200 else ():
        for found in pattern.finditer(name):
            if is_unit(found[1]):
                return name[: found.start()] + name[found.end() :], found[1]
    return name, None


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]  # of two rows, "UPPER/LOWER"
    lower: tuple[str, ...] = ()  # the second row alone
    start: int = 1  # rows above the data

    @cached_property
    def _indexes(self) -> list[dict[str, list[int]]]:
        indexes: list[dict[str, list[int]]] = [{}, {}, {}, {}]
        for place, name in enumerate(self.names):
            lower = self.lower[place] if self.lower else ""
            for index, key in zip(indexes, (name, squash(name), _bare(name), _bare(lower)), strict=True):
                index.setdefault(key, []).append(place)
            indexes[0].setdefault(f"{name}#{len(indexes[0][name])}", [place])  # "IOP#2" is the second "IOP"
        return indexes

    def places(self, name: str) -> list[int]:
        """The columns of that name. Case, punctuation, a unit and the upper row count only where they must."""
        keys = (name.strip(), *[squash(name)] * 3)
        return next((index[key] for index, key in zip(self._indexes, keys, strict=True) if key and key in index), [])

    def own_name(self, place: int) -> str:
        """A name that fits this column alone."""
        name = self.names[place]
        same = self._indexes[0][name]
        return name if len(same) == 1 else f"{name}#{same.index(place) + 1}"


Score = Callable[[Header], int]  # how many of its columns are of use


def find_header(top: Sequence[Sequence[str]], score: Score, rows: int | None) -> Header:
    """The row, or pair of rows, with the best score; of equals the fullest, then the first."""
    lines = [[" ".join(cell.split()) for cell in row] for row in top]
    candidates, score = [], cache(score)
    for place, line in enumerate(lines):
        below = lines[place + 1] if place + 1 < len(lines) else []
        if any(line):
            single, double = Header(tuple(line), (), place + 1), _joined(line, below, place + 2)
            lower = Header(tuple(below), (), place + 2)
            told_apart = _repeats(lower) and not _repeats(double) and score(double) == score(lower) > score(single)
            twofold = _continues(line, below) or told_apart or score(double) > max(score(single), score(lower))
            candidates.append(double if rows == 2 or (rows is None and twofold) else single)
    return max(candidates, key=lambda header: (score(header), _words(header)), default=Header(()))


def _bare(name: str) -> str:
    return squash(split_unit(name)[0])


def _is_unit(cell: str) -> bool:
    return is_unit(cell.strip("()")) and (len(cell) > 1 or cell == "%")


def _repeats(header: Header) -> bool:
    names = [name for name in header.names if name]
    return len(set(names)) < len(names)


def _words(header: Header) -> int:
    return sum(any(map(str.isalpha, name)) for name in header.names)


def _pairs(upper: Sequence[str], lower: Sequence[str]) -> list[tuple[str, str]]:
    width = max(len(upper), len(lower))
    return list(zip([*upper, *[""] * (width - len(upper))], [*lower, *[""] * (width - len(lower))], strict=True))


def _continues(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Whether a row holds only units, or only the parts of cells that span several columns of the row above."""
    if sum(map(bool, upper)) < 2 or not any(lower):
        return False
    if all(_is_unit(cell) or not re.search(r"\d", cell) for cell in lower) and (
        any(map(_is_unit, lower)) or set(lower) == {"", "-"}
    ):
        return True
    pairs = _pairs(upper, lower)
    under_gap = [not top and bool(low) for top, low in pairs]
    spanning = (under_gap[place] or under_gap[place + 1 : place + 2] == [True] for place, p in enumerate(pairs) if p[1])
    return all(spanning) and any(top and not low for top, low in pairs)


def _joined(upper: Sequence[str], lower: Sequence[str], start: int) -> Header:
    names, group, pairs = [], "", _pairs(upper, lower)
    for top, low in pairs:
        group = top or (group if low else "")  # a merged cell holds its text in its first column
        if top and _is_unit(low):
            names.append(f"{top} ({low.strip('()[]')})")
        else:
            names.append("/".join(filter(None, (group, low))))
        group = group if low else ""
    return Header(tuple(names), tuple(low for _, low in pairs), start)
