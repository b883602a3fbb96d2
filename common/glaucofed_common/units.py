"""Units of measure, and the factors between them."""

import re
import unicodedata

# Per quantity: the size of each unit, under its usual spellings. The first spelling is the one shown.
_QUANTITIES: tuple[dict[tuple[str, ...], float], ...] = (
    {("um", "μm", "micron", "microns", "micrometer", "micrometre"): 1, ("mm",): 1e3, ("cm",): 1e4, ("nm",): 1e-3},
    {("mm2",): 1, ("um2", "μm2"): 1e-6},
    {("mm3",): 1},
    {("mmHg",): 1, ("kPa",): 7.50062, ("cmH2O",): 0.735559},
    {("%", "percent", "pct"): 1, ("fraction", "ratio", "1"): 100},
    {("dB", "decibel", "decibels"): 1},
    {("/min", "bpm", "beats/min", "beats/minute", "1/min"): 1},
    {("years", "year", "yr", "yrs", "y", "a"): 365.25, ("months", "month", "mo"): 30.4375, ("weeks", "week", "wk"): 7}
    | {("days", "day", "d"): 1},
)
_UNITS = {
    spelling.lower(): (quantity, size)
    for quantity, sizes in enumerate(_QUANTITIES)
    for spellings, size in sizes.items()
    for spelling in spellings
}


def _plain(unit: str) -> str:
    return re.sub(r"[\s\[\]^]|\{.*\}", "", unicodedata.normalize("NFKC", unit)).lower()


def is_unit(text: str) -> bool:
    return _plain(text) in _UNITS


def is_time(unit: str | None) -> bool:
    return bool(unit and factor(unit, "days"))


def factor(unit: str, to: str) -> float | None:
    """What turns a value in `unit` into one in `to`. None where nothing does."""
    if _plain(unit) == _plain(to):
        return 1.0
    given, wanted = _UNITS.get(_plain(unit)), _UNITS.get(_plain(to))
    return given[1] / wanted[1] if given and wanted and given[0] == wanted[0] else None


def alternatives(unit: str) -> list[str]:
    """The units that convert to this one, itself included."""
    found = _UNITS.get(_plain(unit))
    return [spellings[0] for spellings in _QUANTITIES[found[0]]] if found else [unit]
