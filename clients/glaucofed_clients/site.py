"""A site's folder: its settings, policy, store and models."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

import tomli_w
from pydantic import BaseModel

from glaucofed_clients.shelf import Shelf
from glaucofed_common.config import Name, Settings, Strict, load, parse, read_toml
from glaucofed_common.errors import InputError, suggest
from glaucofed_common.files import private_folder, write_file
from glaucofed_common.policy import Policy
from glaucofed_common.runfile import MAX_SITES

if TYPE_CHECKING:
    from pandas import DataFrame

    from glaucofed_clients.store import Store

SETTINGS, POLICY = "site.toml", "policy.toml"
TABLES = ("site", "server", "agent", "devices", "reliability", "clinic", "grpc", "follow_up")


class Identity(Strict):
    name: Name
    salt: str  # fixes which patients are test patients; never change it


@lru_cache(maxsize=MAX_SITES)
def _load_policy(path: Path, _version: tuple[int, ...]) -> Policy:
    return load(Policy, path)


@dataclass(frozen=True)
class Site:
    folder: Path
    _exams: dict[object, "DataFrame"] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def create(cls, folder: Path, name: str, *, salt: str | None = None, policy: Policy | None = None) -> Self:
        if (folder / SETTINGS).exists():
            raise InputError(f"{folder} is a site already; name a new folder")
        identity = parse(Identity, {"name": name, "salt": salt or secrets.token_hex(16)}, "site")
        site = cls(private_folder(folder).resolve())
        write_file(folder / POLICY, tomli_w.dumps((policy or Policy()).model_dump(mode="json", exclude_none=True)))
        write_file(folder / SETTINGS, tomli_w.dumps({"site": identity.model_dump()}))
        return site

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / SETTINGS).is_file():
            raise InputError(f"{folder} is not a site; create one with `glaucofed site init {folder}`")
        return cls(folder.resolve())

    def section(self, name: str, kind: type[Settings]) -> Settings:
        """One table of `site.toml`; its defaults where the table is absent."""
        path = self.folder / SETTINGS
        tables = read_toml(path)
        for unknown in sorted(tables.keys() - TABLES):
            raise InputError(f"{path}: {unknown}: unknown key; {suggest(unknown, TABLES)}")
        return parse(kind, tables.get(name, {}), f"{path}: [{name}]")

    def save_section(self, name: str, settings: BaseModel) -> None:
        tables = read_toml(self.folder / SETTINGS) | {name: settings.model_dump(mode="json", exclude_none=True)}
        write_file(self.folder / SETTINGS, tomli_w.dumps(tables))

    @cached_property
    def identity(self) -> Identity:
        return self.section("site", Identity)

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def policy(self) -> Policy:
        """A change to the file holds from the next instruction."""
        status = (self.folder / POLICY).stat()
        return _load_policy(self.folder / POLICY, (status.st_ino, status.st_mtime_ns, status.st_size))

    @cached_property
    def store(self) -> "Store":
        from glaucofed_clients.store import Store  # pandas is slow to import, and `site status` does without

        return Store(self.folder, self.identity.salt)

    def exams(self) -> "DataFrame":
        """What nodes train on: the store's examinations, less the biomarkers that the policy forbids. Read only."""
        allowed = self.policy.biomarkers
        key = (self.store.revision(), allowed)
        if key not in self._exams:
            forbidden = [name for name in self.store.biomarkers() if allowed is not None and name not in allowed]
            self._exams.clear()
            self._exams[key] = self.store.exams().drop(columns=forbidden, errors="ignore")
        return self._exams[key]

    @property
    def models(self) -> Shelf:
        return Shelf(self.folder / "models")

    def results_file(self, task: str) -> Path:
        """A task's latest figures in full, also those that were withheld from the server."""
        return self.folder / "results" / f"{task}.json"

    @property
    def keys(self) -> Path:
        return private_folder(self.folder / "keys")

    @property
    def cache(self) -> Path:
        """Anything that can be computed again. Erasing a patient empties it."""
        return private_folder(self.folder / "cache")
