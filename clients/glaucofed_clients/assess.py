"""The one way from a model and examinations to risks. The command line, the API, gRPC and the page all use it."""

import pkgutil
from pathlib import Path

from pandas import DataFrame

from glaucofed_common.errors import InputError
from glaucofed_common.modelfolder import Model


def assess(model: Model, exams: DataFrame, cache: Path | None = None) -> DataFrame:
    """`risk` and `note` on the index of `exams`. Where `risk` is NaN, `note` says why.

    `cache` is a site's, for the features of photos.
    """
    task = model.card.task
    if task.kind.predict is None:
        raise InputError(f"the {task.model} model '{task.name}' gives no risk; use it with `glaucofed vessels --model`")
    return pkgutil.resolve_name(task.kind.predict)(model, exams, cache)
