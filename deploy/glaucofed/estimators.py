"""The MLP and the TRI-LSTM as scikit-learn classifiers, for one table and no federation.

They are trained by the code that trains a site's `alone` arm. `X` may hold NaN, and needs no scaling.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from glaucofed_clients.nodes.tabular.alone import fit_model
from glaucofed_clients.nodes.tabular.predict import predict
from glaucofed_common.config import parse
from glaucofed_common.errors import InputError
from glaucofed_common.messages import Array
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.settings.mlp import MlpTask
from glaucofed_common.settings.tri_lstm import TriLstmTask

Seed = int | np.random.RandomState | None
TASKS: Mapping[str, type[BiomarkerTask]] = {"mlp": MlpTask, "tri_lstm": TriLstmTask}


class _BiomarkerClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Parameters are the run file's keys. One that is None takes the recipe's value."""

    _model: str

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        series: ArrayLike | None = None,
        days: ArrayLike | None = None,
    ) -> Self:
        """Of the two classes in `y`, the later one in sort order is glaucoma.

        `groups` names each row's patient, so that one with many rows does not outweigh the others. Rows with the same
        `series` are visits of one eye, on their `days` (numbers, or dates); the MLP reads each visit by itself.
        """
        values, targets = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan")
        if (kind := type_of_target(targets, input_name="y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds one class only; training needs rows with and without glaucoma")
        settings = {key: value for key, value in self.get_params().items() if value is not None}
        seed = int(check_random_state(settings.pop("random_state", None)).randint(2**31))
        exams = self._exams(values, series, days)
        check_consistent_length(values, groups)
        patients = exams["series"] if groups is None else _codes(groups, "groups")
        try:
            named = {"name": self._model, "node": "tabular", "model": self._model}
            task = parse(TASKS[self._model], named | settings, type(self).__name__)
            self.model_ = fit_model(task, exams.assign(label=labels, draw=patients), self._inputs(), seed)
        except InputError as error:
            raise ValueError(str(error)) from None
        self.class_prior_ = np.bincount(labels) / len(labels)
        return self

    def predict_proba(self, X: ArrayLike, series: ArrayLike | None = None, days: ArrayLike | None = None) -> Array:
        """(rows, 2), in the order of `classes_`. A row without any value gets `class_prior_`."""
        check_is_fitted(self, "model_")
        values = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        risk = predict(self.model_, self._exams(values, series, days))["risk"].fillna(self.class_prior_[1])
        return np.column_stack([1 - risk, risk])

    def predict(self, X: ArrayLike, series: ArrayLike | None = None, days: ArrayLike | None = None) -> Array:
        """The likelier class."""
        likelier = self.predict_proba(X, series, days).argmax(axis=1)
        return np.asarray(self.classes_[likelier])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def _inputs(self) -> list[str]:
        """Columns go by number, so that none can be mistaken for a role such as `label`."""
        return [f"x{column}" for column in range(self.n_features_in_)]

    def _exams(self, values: Array, series: ArrayLike | None, days: ArrayLike | None) -> pd.DataFrame:
        exams = pd.DataFrame(values, columns=self._inputs())
        if series is None and days is None:
            return exams.assign(series=np.arange(len(values)), day=np.nan)
        if series is None or days is None:
            raise ValueError("give both `series` and `days`, or neither")
        check_consistent_length(values, series, days)
        when: Any = pd.Series(days).reset_index(drop=True)
        if not pd.api.types.is_numeric_dtype(when):
            when = pd.to_datetime(when, format="ISO8601")
            when = (when - when.min()) / pd.Timedelta(days=1)
        if when.isna().any():
            raise ValueError("`days` has gaps; give a row without a day a series of its own, and any day")
        return exams.assign(series=_codes(series, "series"), day=when)


def _codes(names: ArrayLike, argument: str) -> Array:
    codes = pd.factorize(pd.Series(names))[0]
    if (codes < 0).any():
        raise ValueError(f"`{argument}` has gaps; give every row a value")
    return np.asarray(codes)


class MLPClassifier(_BiomarkerClassifier):
    """The MLP. `hidden` gives its layers' sizes, and `rounds` x `steps` batches are trained on."""

    _model = "mlp"

    def __init__(
        self,
        hidden: tuple[int, ...] | None = None,
        *,
        recipe: str = "default",
        rounds: int | None = None,
        steps: int | None = None,
        batch: int | None = None,
        learning_rate: float | None = None,
        prior: float | None = None,
        random_state: Seed = None,
    ) -> None:
        self.hidden = hidden
        self.recipe = recipe
        self.rounds = rounds
        self.steps = steps
        self.batch = batch
        self.learning_rate = learning_rate
        self.prior = prior
        self.random_state = random_state


class TriLSTMClassifier(_BiomarkerClassifier):
    """The TRI-LSTM. `hidden` is the size of each LSTM, and `width` that of a biomarker's token."""

    _model = "tri_lstm"

    def __init__(
        self,
        hidden: int | None = None,
        *,
        width: int | None = None,
        shuffle: bool = True,
        recipe: str = "default",
        rounds: int | None = None,
        steps: int | None = None,
        batch: int | None = None,
        learning_rate: float | None = None,
        prior: float | None = None,
        random_state: Seed = None,
    ) -> None:
        self.hidden = hidden
        self.width = width
        self.shuffle = shuffle
        self.recipe = recipe
        self.rounds = rounds
        self.steps = steps
        self.batch = batch
        self.learning_rate = learning_rate
        self.prior = prior
        self.random_state = random_state
