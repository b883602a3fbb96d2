"""Kernel ridge regression on named features. Fitting it takes far less time than importing scikit-learn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from glaucofed_common.messages import Array

Features = Mapping[str, float]
RIDGE = 0.1


@dataclass(frozen=True)
class Classifier:
    classes: Sequence[str]
    columns: Mapping[str, int]
    examples: csr_array  # (examples, columns)
    weights: Array  # (examples, classes)

    def best(self, features: Features) -> tuple[str, float]:
        """The class with the highest score, and its lead over the next."""
        (scores,) = _likeness(_matrix([features], self.columns), self.examples) @ self.weights
        *_, second, first = np.argsort(scores)
        return self.classes[first], float(scores[first] - scores[second])


def fit(rows: Sequence[Features], labels: Sequence[str]) -> Classifier:
    columns = {name: place for place, name in enumerate(dict.fromkeys(name for row in rows for name in row))}
    classes, examples = sorted(set(labels)), _matrix(rows, columns)
    targets = np.equal.outer(labels, classes)
    weights = np.linalg.solve(_likeness(examples, examples) + RIDGE * np.eye(len(rows)), targets)
    return Classifier(classes, columns, examples, weights)


def _matrix(rows: Sequence[Features], columns: Mapping[str, int]) -> csr_array:
    """Rows of unit length."""
    cells = [(place, columns[name], row[name]) for place, row in enumerate(rows) for name in row if name in columns]
    row, column, value = map(np.array, zip(*cells, strict=True))
    return csr_array((value / np.sqrt(np.bincount(row, value**2))[row], (row, column)), (len(rows), len(columns)))


def _likeness(rows: csr_array, others: csr_array) -> Array:
    """The squared cosine, so that two features can mean together what neither does alone."""
    return np.asarray((rows @ others.T).toarray() ** 2)
