"""The MLP and the TRI-LSTM as scikit-learn classifiers, for one table and no federation.

They are trained by the code that trains a site's `alone` arm. `X` may hold NaN, and needs no scaling.
"""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from glaucofed_clients.nodes.tabular.alone import fit_model
from glaucofed_clients.nodes.tabular.predict import predict
from glaucofed_common.config import parse
from glaucofed_common.errors import Failure
from glaucofed_common.messages import Array
from glaucofed_common.settings.biomarkers import BiomarkerTask
from glaucofed_common.settings.mlp import MlpTask
from glaucofed_common.settings.tri_lstm import TriLstmTask


@dataclass(kw_only=True, repr=False, eq=False)
class _BiomarkerClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Parameters are the run file's keys. One that is None takes the recipe's value."""

    recipe: str = "default"
    rounds: int | None = None
    steps: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    prior: float | None = None
    random_state: int | np.random.RandomState | None = None

    _model: ClassVar[str]
    _task: ClassVar[type[BiomarkerTask]]

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        series: ArrayLike | None = None,
        days: ArrayLike | None = None,
    ) -> Self:
        """`y` holds any two classes. A column whose gaps give the class away is left out, with a warning.

        `groups` names each row's patient, so that one with many rows does not outweigh the others. Rows with the same
        `series` are visits of one eye, on their `days` (numbers, or dates); the MLP reads each visit by itself.
        """
        self.__dict__.pop("model_", None)  # if this fit fails, an earlier one must not answer for other columns
        values, targets = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan")
        if (kind := type_of_target(targets, input_name="y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds one class only; training needs rows with and without glaucoma")
        if np.isnan(values).all():
            raise ValueError("X holds no value: every cell is NaN")
        settings = self._settings()
        seed = int(check_random_state(settings.pop("random_state", None)).randint(2**31))
        exams = self._exams(values, series, days)
        check_consistent_length(values, groups)
        patients = exams["series"] if groups is None else _codes(groups, "groups")
        try:
            named = {"name": self._model, "node": "tabular", "model": self._model}
            task = parse(self._task, named | settings, type(self).__name__)
            self.model_ = fit_model(task, exams.assign(label=labels, draw=patients), self._inputs(), seed)
        except Failure as error:
            raise ValueError(str(error)) from None
        self.class_prior_ = np.bincount(labels) / len(labels)
        self._warn_of_unread(exams)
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

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        series: ArrayLike | None = None,
        days: ArrayLike | None = None,
    ) -> float:
        """The accuracy of `predict`."""
        return float(accuracy_score(y, self.predict(X, series, days), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.get_params().items() if value is not None}

    def _warn_of_unread(self, exams: pd.DataFrame) -> None:
        titles = getattr(self, "feature_names_in_", self._inputs())
        unread = [
            title
            for title, name in zip(titles, self._inputs(), strict=True)
            if name not in self.model_.card.biomarkers and exams[name].nunique() > 1
        ]
        if unread:
            reason = "whether it is NaN gives the class away, or its values hardly vary"
            warnings.warn(f"left out of the model: {', '.join(unread)}; {reason}", stacklevel=3)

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
        return exams.assign(series=_codes(series, "series"), day=_days(days))


def _days(days: ArrayLike) -> Array:
    when: Any = pd.Series(days).infer_objects()
    if when.isna().any():
        raise ValueError("`days` has gaps; give a row without a day a series of its own, and any day")
    if when.dtype.kind in "iuf":
        return np.asarray(when, float)
    if when.dtype.kind != "m":
        when = pd.to_datetime(when, format="ISO8601", errors="coerce", utc=True)
    if when.isna().any():
        raise ValueError("`days` holds text that is no date like 2024-12-31; convert it with `pandas.to_datetime`")
    return np.asarray((when - when.min()) / pd.Timedelta(days=1))


def _codes(names: ArrayLike, argument: str) -> Array:
    """A number for each name. In a frame, such as one of patient and eye, a name is a whole row."""
    frame = pd.DataFrame(names)
    if frame.isna().to_numpy().any():
        raise ValueError(f"`{argument}` has gaps; give every row a value")
    return np.asarray(frame.groupby(list(frame), sort=False).ngroup())


@dataclass(repr=False, eq=False)
class MLPClassifier(_BiomarkerClassifier):
    """The MLP. `hidden` gives its layers' sizes, and `rounds` x `steps` batches are trained on."""

    hidden: int | tuple[int, ...] | None = None

    _model, _task = "mlp", MlpTask

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({} if self.hidden is None else {"hidden": np.ravel(self.hidden).tolist()})


@dataclass(repr=False, eq=False)
class TriLSTMClassifier(_BiomarkerClassifier):
    """The TRI-LSTM. `hidden` is the size of each LSTM, and `width` that of a biomarker's token."""

    hidden: int | None = None
    _: KW_ONLY
    width: int | None = None
    shuffle: bool = True

    _model, _task = "tri_lstm", TriLstmTask
