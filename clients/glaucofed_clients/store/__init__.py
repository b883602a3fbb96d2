"""A site's patient data, in SQLite."""

from glaucofed_clients.store.store import Store

__all__ = ["Store"]
