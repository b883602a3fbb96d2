"""Biomarkers that are arithmetic. A link that follows from a definition is no discovery."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.settings.biomarkers import DIFFERENCE

Definitions = Mapping[str, Sequence[str]]  # each biomarker that is arithmetic, and its terms


def definitions(names: Sequence[str], known: Mapping[str, Biomarker]) -> Definitions:
    differences = {name: [name.removesuffix(DIFFERENCE)] for name in names if name.endswith(DIFFERENCE)}
    return {**differences, **{name: known[name].arithmetic_of for name in names if name in known}}


def arithmetic(names: Sequence[str], definitions: Definitions) -> dict[frozenset[str], str]:
    """The pairs of `names` that a definition ties together, each with that definition in words.

    Besides a result and its terms, these are two terms (given the result, one tells about the other) and two results
    that share a term.
    """
    formulas = {name: f"{name} follows from {', '.join(definitions[name])}" for name in names if definitions.get(name)}
    pairs = {}
    for name, formula in formulas.items():
        tied = [name, *(term for term in definitions[name] if term in names)]
        pairs |= dict.fromkeys(map(frozenset, combinations(tied, 2)), formula)
    for first, second in combinations(formulas, 2):
        if set(definitions[first]) & set(definitions[second]):
            pairs.setdefault(frozenset((first, second)), f"{formulas[first]}; {formulas[second]}")
    return pairs
