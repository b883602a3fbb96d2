"""Numbers as people write them."""

import contextlib
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from glaucofed_common import units
from glaucofed_common.messages import Array

_WORDS = ("na", "n/a", "n.a.", "n.a", "#n/a", "<na>", "nan", "nat", "null", "none", "nd", "n.d.", "missing", "unknown")
MISSING = (*_WORDS, "-", "--", "\u2013", "\u2014", "/", "0/0", ".", "?", "\\n")

_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(?:{0}[0-9]{{3}})+(?:{1}[0-9]*)?"
_WITH_UNIT = r"([^a-z%]*[0-9])\s*((?:[a-zμ%]|/[a-z])[^\s]*(?: hg)?)"


class DecimalNeeded(ValueError):
    """A comma may mark decimals or thousands. The argument is such a cell."""


def normalised(texts: pd.Series) -> pd.Series:
    """One form for accents, and for full-width letters and digits."""
    return texts if texts.str.isascii().all() else texts.str.normalize("NFKC")


def plain_code(code: str) -> str:
    """One spelling for "1", "1.0" and "1,0", and for any letter case."""
    text = code.strip().lower().replace("\u2212", "-")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() and abs(number) < 1e15 else text


def read_numbers(
    cells: pd.Series, *, unit: str, decimal: str | None, small: bool, missing: Iterable[str], words: Mapping[str, float]
) -> tuple[Array, Array]:
    """(rows,) floats with NaN for gaps, and (rows,) whether a cell held something that is no number.

    `words` gives the numbers that codes stand for. A cell may name its own unit, which is converted to `unit`.
    `small` says that no value can reach a thousand, so that a comma and a point both mark decimals.
    """
    codes = {plain_code(code): value for code, value in words.items()} | dict.fromkeys(map(plain_code, missing), np.nan)
    if small or decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):  # most columns hold plain numbers only
            return _recode(_cast(cells), codes), np.zeros(len(cells), dtype=bool)
    place, distinct = pd.factorize(cells)
    text = normalised(pd.Series(distinct)).str.lower()
    coded = text.isin([*MISSING, *codes])
    numbers = _written(text.mask(coded), unit, decimal, small)
    wrong = np.isnan(numbers) & ~coded
    values = np.where(coded, text.map(codes).to_numpy(dtype=float), _recode(numbers, codes))
    return np.append(values, np.nan)[place], np.append(wrong, False)[place]


def _cast(cells: pd.Series) -> Array:
    return np.asarray(pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False))


def _recode(values: Array, codes: Mapping[str, float]) -> Array:
    recoded = values
    for code, value in codes.items():
        recoded = np.where(values == pd.to_numeric(code, errors="coerce"), value, recoded)
    return recoded


def _written(text: pd.Series, unit: str, decimal: str | None, small: bool) -> Array:
    """Distinct lower-case cells as numbers, or NaN."""
    text = text.str.replace("[\u2212\u2013]", "-", regex=True).str.replace('^\'|^="|"$', "", regex=True)
    factors = np.ones(len(text))
    suffixed = (text.str.fullmatch(_WITH_UNIT) & ~text.str.fullmatch(r"[-+0-9.,]+e[-+]?[0-9]+")).to_numpy()
    if suffixed.any():
        own = text[suffixed].str.replace(f"^{_WITH_UNIT}$", r"\2", regex=True)
        factors[suffixed] = own.map({name: units.factor(name, unit) or np.nan for name in own.unique()})
        text = text.str.replace(f"^{_WITH_UNIT}$", r"\1", regex=True).where(suffixed, text)
    text = text.str.replace("^([+-]) +", r"\1", regex=True)
    text = text.mask(text.str.fullmatch(_GROUPED.format("[ ']", "[.,]")), text.str.replace("[ ']", "", regex=True))
    if small:
        text = text.str.replace(",", ".")
    elif (decimal or _decimal_mark(text)) == ",":
        text = text.mask(text.str.fullmatch(_GROUPED.format(r"\.", ",")), text.str.replace(".", ""))
        text = text.str.replace(",", ".")
    else:
        text = text.mask(text.str.fullmatch(_GROUPED.format(",", r"\.")), text.str.replace(",", ""))
        text = text if decimal else text.str.replace(",", ".")
    numbers = _cast(text.where(text.str.fullmatch(_PLAIN)).str.removeprefix("+")) * factors
    counts = text.str.fullmatch(r"[0-9]{1,3} ?/ ?[1-9][0-9]{0,2}").to_numpy()  # "2/15" catch trials
    if counts.any() and (factor := units.factor("fraction", unit)):
        numbers[counts] = [factor * int(part) / int(whole) for part, whole in text[counts].str.split("/")]
    return numbers


def _decimal_mark(text: pd.Series) -> str:
    """A comma marks decimals unless every cell with one also reads as thousands."""
    commas = text[text.str.fullmatch(r"[-+0-9.]*,[-+0-9.,e]+")]
    grouped = commas.str.fullmatch(_GROUPED.format(",", r"\."))
    if commas.empty or commas[grouped].str.contains(r"\.|,.*,").any():
        return "."
    if grouped.all():
        raise DecimalNeeded(commas.iloc[0])
    return ","
