"""A trained model on disk: `model.safetensors` and `card.json`."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save

from glaucofed_common.config import Strict, parse
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.files import check_format, write_file, write_json
from glaucofed_common.messages import Arrays
from glaucofed_common.preferences import Preference
from glaucofed_common.runfile import AnyTask

FORMAT = 1
CARD, WEIGHTS = "card.json", "model.safetensors"


class Scale(Strict):
    mean: float
    sd: float = Field(gt=0)


class Card(Strict):
    task: AnyTask
    biomarkers: tuple[str, ...] = ()
    scaling: dict[str, Scale] = Field(default_factory=dict)
    threshold: float = 0.5
    preference: Preference = Preference()
    synthetic: bool = False
    details: dict[str, Any] = Field(default_factory=dict)  # whatever else this kind of model needs to predict


@dataclass(frozen=True)
class Model:
    card: Card
    weights: Arrays

    @property
    def hash(self) -> str:
        return digest(self.weights)


def pack_arrays(arrays: Arrays) -> bytes:
    return save({name: np.require(arrays[name], requirements="C") for name in sorted(arrays)})


def digest(arrays: Arrays) -> str:
    return hashlib.sha256(pack_arrays(arrays)).hexdigest()


def card_entries(model: Model) -> dict[str, Any]:
    card = model.card.model_dump(mode="json")
    return {"format": FORMAT, "hash": model.hash, "card_hash": _card_hash(card), **card}


def _card_hash(card: dict[str, Any]) -> str:
    """Without its scaling a model would still give risks, and wrong ones. The threshold is the user's to change."""
    fixed = {key: value for key, value in card.items() if key != "threshold"}
    return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()


def save_model(model: Model, folder: Path) -> None:
    """The card is written last and names the hash of its weights, so a half-written folder never loads."""
    for name, tensor in model.weights.items():
        if not np.isfinite(tensor).all():
            raise Failure(f"task '{model.card.task.name}': tensor {name} is not finite, so the model was not saved")
    write_file(folder / WEIGHTS, pack_arrays(model.weights))
    write_json(folder / CARD, card_entries(model))


def load_model(folder: Path) -> Model:
    try:
        card = dict(json.loads((folder / CARD).read_bytes()))
        check_format(card.pop("format"), FORMAT, folder)
        blob = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(blob).hexdigest() != card.pop("hash", None):
            raise InputError(f"{folder}: {WEIGHTS} does not match its card; copy the whole folder again")
        if card.pop("card_hash") != _card_hash(card):
            raise InputError(f"{folder}: {CARD} was changed, and only its threshold may be; copy the folder again")
        return Model(parse(Card, card, folder / CARD), load(blob))
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} is not a model folder: name one with {CARD}, such as OUT/models/TASK") from None
    except (KeyError, ValueError, TypeError, SafetensorError) as error:
        raise InputError(f"{folder}: the model is damaged ({error}); copy the whole folder again") from None
