"""Biomarkers that are arithmetic. A link that follows from a definition is no discovery."""

from collections.abc import Mapping, Sequence

import numpy as np

from glaucofed_common.catalogue import Biomarker
from glaucofed_common.messages import Array
from glaucofed_common.settings.biomarkers import DIFFERENCE

Definitions = Mapping[str, Sequence[str]]  # each biomarker that is arithmetic, and its terms


def definitions(names: Sequence[str], known: Mapping[str, Biomarker]) -> Definitions:
    differences = {name: [name.removesuffix(DIFFERENCE)] for name in names if name.endswith(DIFFERENCE)}
    return {**differences, **{name: known[name].arithmetic_of for name in names if name in known}}


def derived(names: Sequence[str], definitions: Definitions) -> Array:
    """(names, names) bool: whether the first is a term of the second."""
    return np.array([[term != name and term in definitions.get(name, ()) for name in names] for term in names])


def tied(names: Sequence[str], definitions: Definitions) -> Array:
    """(names, names) bool: a result and its term, two terms of one result, or two results that share a term."""
    terms = derived(names, definitions)
    shared = [[bool({*definitions.get(a, ())} & {*definitions.get(b, ())}) for b in names] for a in names]
    return np.asarray(terms | terms.T | terms @ terms.T | shared)
