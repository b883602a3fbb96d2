"""Federated AIoT learning for glaucoma."""

from glaucofed_common import __version__

__all__ = ["__version__"]
