"""A site's finished models. `models/TASK` links to the version in use, and every earlier version is kept."""

import json
from dataclasses import dataclass
from pathlib import Path

from glaucofed_common.errors import InputError, suggest
from glaucofed_common.modelfolder import CARD, Model, card_entries, load_model, save_model


@dataclass(frozen=True)
class Shelf:
    folder: Path

    def tasks(self) -> list[str]:
        return sorted(card.parent.name for card in self.folder.glob(f"[!.]*/{CARD}"))

    def load(self, task: str) -> Model:
        return load_model((self.folder / task).resolve())

    def versions(self, task: str) -> list[int]:
        return sorted(int(card.parent.name) for card in (self.folder / ".versions" / task).glob(f"*/{CARD}"))

    def in_use(self, task: str) -> int:
        self._adopt(task)
        return int((self.folder / task).resolve().name)

    def _adopt(self, task: str) -> None:
        """A model folder that was copied here by hand becomes the next version."""
        if (self.folder / task).is_symlink() or not (self.folder / task).is_dir():
            return
        version = max(self.versions(task), default=0) + 1
        (self.folder / ".versions" / task).mkdir(parents=True, exist_ok=True)
        (self.folder / task).rename(self.folder / ".versions" / task / str(version))
        self.use(task, version)

    def publish(self, model: Model) -> int:
        """Keep a model as the next version of its task, and use it from now on. A repeated step adds no version."""
        task = model.card.task.name
        self._adopt(task)
        version = max(self.versions(task), default=0)
        if not (version and _same(model, self.folder / ".versions" / task / str(version))):
            version += 1
            save_model(model, self.folder / ".versions" / task / str(version))
        self.use(task, version)
        return version

    def use(self, task: str, version: int) -> None:
        """Switch to a kept version, atomically."""
        versions = self.versions(task)
        if not versions:
            raise InputError(f"this site has no model '{task}'; {suggest(task, self.tasks())}")
        if version not in versions:
            raise InputError(f"model '{task}' has no version {version}; it has {', '.join(map(str, versions))}")
        link = self.folder / f".{task}.next"
        link.unlink(missing_ok=True)
        link.symlink_to(Path(".versions", task, str(version)), target_is_directory=True)
        link.replace(self.folder / task)


def _same(model: Model, folder: Path) -> bool:
    return bool(json.loads((folder / CARD).read_bytes()) == card_entries(model))
