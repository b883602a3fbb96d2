"""Federated AIoT learning for glaucoma. Research software, not a medical device.

The public API is imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from glaucofed_common import __version__
from glaucofed_common.errors import Failure, InputError

if TYPE_CHECKING:
    from glaucofed.comparison import compare
    from glaucofed.estimators import MLPClassifier, TriLSTMClassifier
    from glaucofed.prediction import predict
    from glaucofed.simulation.runner import simulate
    from glaucofed.vessels import segment_files

__all__ = [
    "Failure",
    "InputError",
    "MLPClassifier",
    "TriLSTMClassifier",
    "__version__",
    "compare",
    "predict",
    "segment_files",
    "simulate",
]

_MODULES = {
    "MLPClassifier": "estimators",
    "TriLSTMClassifier": "estimators",
    "compare": "comparison",
    "predict": "prediction",
    "segment_files": "vessels",
    "simulate": "simulation.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
