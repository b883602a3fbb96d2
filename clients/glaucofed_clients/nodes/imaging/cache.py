"""Photos' encodings on disk, so that no photo passes through a frozen backbone twice."""

import hashlib
import io
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from glaucofed_clients.nodes.imaging.encoder import Encoder
from glaucofed_clients.parallel import side_by_side
from glaucofed_clients.photos.quality import Unusable
from glaucofed_clients.progress import counted
from glaucofed_common import __version__
from glaucofed_common.files import write_file
from glaucofed_common.messages import Array
from glaucofed_common.models.hardware import keep_to_one_core

KEYS = {"backbone", "layers", "size", "recipe", "tune", "views", "whole_photo", "preferences"}  # that shape an encoding
_TURNS: WeakValueDictionary[Path, Lock] = WeakValueDictionary()  # a page and the list ask for new photos at once


@dataclass(frozen=True)
class Encodings:
    """For a site's stored photos, which are named by their content."""

    encoder: Encoder
    folder: Path

    @classmethod
    def within(cls, cache: Path, encoder: Encoder, details: Mapping[str, Any]) -> Self:
        recipe = f"{__version__} {encoder.task.model_dump_json(include=KEYS)} {details['frozen_hash']}"
        return cls(encoder, cache / "photos" / hashlib.sha256(recipe.encode()).hexdigest()[:16])

    def for_training(self, photos: Collection[str], views: Sequence[int]) -> tuple[Path, ...]:
        """Per photo, the file of an encoding with so many varied views. It is empty for an unusable photo."""
        files, vessels = tuple(map(self._file, photos, views)), self.encoder.task.tries_prior
        wanted = zip(files, photos, views, strict=True)
        new = [(file, photo, vessels, count) for file, photo, count in wanted if not file.exists()]  # each round asks
        with side_by_side(lambda job: self._write(*job), new, setup=keep_to_one_core) as written:
            list(counted(written, len(new), "photos read"))
        return files

    def for_prediction(self, photo: str, vessels: bool) -> Array:
        """Raises `Unusable`."""
        trained = (file for views in (0, self.encoder.task.views) if (file := self._file(photo, views)).exists())
        file = next(trained, None) or self._write(self._file(photo, f"plain-{vessels:d}"), photo, vessels, 0)
        if not file.stat().st_size:  # the reason is not kept, so it is found again
            return self.encoder.encode(self.encoder.frame(photo), vessels)
        return np.asarray(np.load(file))

    def _file(self, photo: str, variant: object) -> Path:
        return self.folder / f"{Path(photo).stem}-{variant}.npy"

    def _write(self, file: Path, photo: str, vessels: bool, views: int) -> Path:
        with _TURNS.setdefault(file, Lock()):
            if not file.exists():
                content = io.BytesIO()
                with suppress(Unusable):
                    np.save(content, self.encoder.encode(self.encoder.frame(photo), vessels, views))
                write_file(file, content.getvalue())
        return file
