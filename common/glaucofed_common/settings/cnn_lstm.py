"""The keys of a photo task, and the names that its plan and its node share."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from glaucofed_common.config import Strict
from glaucofed_common.runfile import Task

DINOV2, MOBILENET = "vit_base_patch14_reg4_dinov2.lvd142m", "mobilenetv2_100.ra_in1k"
SMALL_DINOV2 = "vit_small_patch14_dinov2.lvd142m"
# Middle layers travel between cameras better than the last.
USUAL_LAYERS = {DINOV2: (3, 5, 7), SMALL_DINOV2: (3, 5, 7), MOBILENET: (2, 3)}
TUNED = {"rounds": 8, "steps": 16, "batch": 16, "learning_rate": 3e-3, "layers": (), "whole_photo": False}
PAPER = {"backbone": MOBILENET, "size": 224, "tune": True, **TUNED}

Endpoint = Literal["label", "disc", "field", "both"]
COMPARED: tuple[Endpoint, ...] = ("disc", "field", "both")
SPATIAL_PRIOR = {"spatial_prior": {"vessel_map": 1.0}}  # `Preference.matrix` of a model that pools along the vessels
SEGMENTER = "segmenter/"  # starts the names of the vessel node's weights, where a model carries them
NO_PRIVACY = "under differential privacy the backbone must stay frozen; remove `tune` and `recipe` from the photo task"


class CnnLstmTask(Task):
    backbone: str = Field(DINOV2, pattern=r"^\w[\w.-]*$")  # a timm name; a path or hub address would be read at sites
    layers: tuple[int, ...] = ()  # timm's indices of the feature maps that are read; none: the last map
    size: int = Field(168, ge=32, le=1024)  # the side of what the backbone sees, in pixels
    tune: bool = False  # train the backbone too
    views: int = Field(3, ge=0, le=16)  # varied copies of each training photo, for a frozen backbone
    whole_photo: bool = True  # also read the whole retina, where a photo shows it
    endpoint: Endpoint = "label"
    compare_endpoints: bool = False
    rounds: int = Field(20, ge=1, le=10_000)
    steps: int = Field(20, ge=1, le=10_000)  # per round, at each site
    batch: int = Field(64, ge=2, le=4096)  # photos per step, rounded up to whole series
    learning_rate: float = Field(0.02, gt=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _dependent_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        usual: dict[str, Any] = {"layers": USUAL_LAYERS.get(str(data.get("backbone", DINOV2)), ())}
        usual |= PAPER if data.get("recipe") == "paper" else TUNED if data.get("tune") else {}
        return usual | ({"endpoint": "both"} if data.get("compare_endpoints") else {}) | data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.recipe == "paper" and not self.tune:
            raise ValueError("tune: the paper's recipe tunes its backbone; remove `tune` or `recipe`")
        if self.tune and self.whole_photo:
            raise ValueError("whole_photo: only a frozen backbone reads a second view; remove this key")
        return self

    @property
    def tries_prior(self) -> bool:
        """Trying the spatial prior trains a second head, which is cheap only on cached features."""
        return self.preferences and not self.tune


class Variant(Strict):
    """Which of a task's models a step is about."""

    endpoint: Endpoint
    prior: bool = False
