"""A task's checkpoints: the totals of each round, from which its plan is replayed, and in the end its result."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field
from safetensors import safe_open
from safetensors.numpy import save

from glaucofed_common.config import Strict
from glaucofed_common.files import check_format, write_file, write_json
from glaucofed_common.results import Results
from glaucofed_common.wire import Packet, Topic
from glaucofed_server.plans.base import Totals

FORMAT = 1
FOLDER = "checkpoints"


class Minutes(Strict):
    """What happened in a round, besides its sums."""

    instruction: str  # its hash: the totals count only if the replayed plan asks the same again
    results: dict[str, Results]
    causes: dict[str, str]
    masked: bool
    epsilon: dict[str, float] = Field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    keeps_rounds: bool = True

    def read(self, name: str) -> Any:
        """The value that `write` kept under this name, or None."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            return None
        stored = json.loads(path.read_bytes())
        check_format(stored["format"], FORMAT, path)
        return stored["value"]

    def write(self, name: str, value: Any) -> None:
        write_json(self.folder / f"{name}.json", {"format": FORMAT, "value": value})

    def read_round(self, index: int, instruction: str) -> tuple[Totals, Minutes] | None:
        path = self._round_file(index)
        if not path.exists():
            return None
        with safe_open(path, "numpy") as file:
            check_format(int(file.metadata()["format"]), FORMAT, path)
            minutes = Minutes.model_validate_json(file.metadata()["minutes"])
            if minutes.instruction != instruction:
                return None
            groups: dict[str, dict[str, Any]] = {"": {}}
            for key in sorted(file.keys()):
                site, name = key.split(":", 1)
                groups.setdefault(site, {})[name] = file.get_tensor(key)
        return Totals(groups.pop(""), minutes.results, groups), minutes

    def write_round(self, index: int, totals: Totals, minutes: Minutes) -> None:
        if not self.keeps_rounds:
            return
        groups = {"": totals.sums, **totals.terms}
        arrays = {f"{site}:{name}": values for site, sums in groups.items() for name, values in sums.items()}
        metadata = {"format": str(FORMAT), "minutes": minutes.model_dump_json()}
        write_file(self._round_file(index), save(arrays, metadata))

    def write_final(self, request: Packet) -> None:
        """The last instruction outlives the rounds: a simulation trains its pooled arm from it."""
        write_file(self.folder / "final.safetensors", request.blob)
        self.write("final", request.body)

    def read_final(self) -> Packet | None:
        body = self.read("final")
        return Packet(Topic.STEP, body, (self.folder / "final.safetensors").read_bytes()) if body else None

    def drop_rounds(self) -> None:
        shutil.rmtree(self.folder / "rounds", ignore_errors=True)

    def _round_file(self, index: int) -> Path:
        return self.folder / "rounds" / f"{index:05}.safetensors"
