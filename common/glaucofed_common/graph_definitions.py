"""Biomarkers that are arithmetic. A link that follows from a definition is no discovery."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations


@dataclass(frozen=True)
class Definition:
    terms: tuple[str, ...]
    formula: str


DEFINITIONS: Mapping[str, Definition] = {
    "rnfl_average": Definition(
        ("rnfl_superior", "rnfl_inferior", "rnfl_nasal", "rnfl_temporal"), "the mean of the RNFL's sectors"
    ),
    "rnfl_asymmetry": Definition(("rnfl_superior", "rnfl_inferior"), "rnfl_superior - rnfl_inferior"),
    "gcc_average": Definition(("gcc_superior", "gcc_inferior"), "(gcc_superior + gcc_inferior) / 2"),
    "gcc_asymmetry": Definition(("gcc_superior", "gcc_inferior"), "gcc_superior - gcc_inferior"),
    "rim_area": Definition(("disc_area", "cup_disc_area"), "disc_area x (1 - cup_disc_area)"),
}


def arithmetic(names: Sequence[str], definitions: Mapping[str, Definition]) -> dict[frozenset[str], str]:
    """The pairs of `names` that a definition ties together, each with its formula.

    Besides a result and its terms, these are two terms (given the result, one tells about the other) and two results
    that share a term.
    """
    results = [name for name in names if name in definitions]
    formulas = {name: f"{name} = {definitions[name].formula}" for name in results}
    pairs = {}
    for name in results:
        tied = [name, *(term for term in definitions[name].terms if term in names)]
        pairs |= dict.fromkeys(map(frozenset, combinations(tied, 2)), formulas[name])
    for first, second in combinations(results, 2):
        if set(definitions[first].terms) & set(definitions[second].terms):
            pairs.setdefault(frozenset((first, second)), f"{formulas[first]}; {formulas[second]}")
    return pairs
