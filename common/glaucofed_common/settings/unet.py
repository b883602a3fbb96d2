"""The keys of a vessel segmentation task, and the names that its plan and its node share."""

from typing import Literal

from pydantic import Field

from glaucofed_common.runfile import Task

ImageKind = Literal["photo", "angiogram"]
IMAGE_KINDS: tuple[ImageKind, ...] = ("photo", "angiogram")  # the order of the rows of per-kind tensors and sums
SIZE = 640
NO_PRIVACY = (
    "a vessel segmenter cannot be trained under differential privacy; "
    "run this task in a run file without [privacy], at sites whose policy does not set it"
)


class UnetTask(Task):
    recipe: Literal["default"] = "default"  # no paper gives a segmenter
    rounds: int = Field(100, ge=1, le=10_000)
    steps: int = Field(16, ge=1, le=10_000)  # per round, at each site
    batch: int = Field(8, ge=1, le=256)  # patches per step
    size: int = Field(SIZE, ge=96, le=2048)  # pixels across a photo's field of view, as the network sees it
    width: int = Field(48, ge=4, le=128)  # channels at the finest level
    learning_rate: float = Field(0.035, gt=0, le=1)

    @property
    def patch(self) -> int:
        """The side of a training patch, in pixels."""
        return min(96, self.size // 32 * 8)

    @property
    def first_part(self) -> int:
        """The rounds that leave the validation patients out. The preference is tried on them after these."""
        return self.rounds // 3


def thin_key(kind: ImageKind) -> str:
    """The entry of `Preference.training` that gives thin vessels extra weight in this kind of image."""
    return f"thin_vessels/{kind}"
