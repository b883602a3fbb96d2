"""The biomarkers that glaucofed knows. They are listed in `catalogue.toml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from glaucofed_common.config import Strict, parse, read_toml


class Biomarker(Strict):
    unit: str
    category: str
    title: str | None = None
    low: float | None = None
    high: float | None = None
    typical: float | None = None
    spread: float | None = Field(default=None, gt=0)
    worse: Literal["higher", "lower"] | None = None  # the way that it moves with glaucoma
    arithmetic_of: tuple[str, ...] = ()  # the biomarkers from which it follows by definition
    synonyms: tuple[str, ...] = ()
    codes: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"low: {self.low:g} must lie below high, which is {self.high:g}")
        return self

    @property
    def ocular(self) -> bool:
        """Whether it belongs to one eye, rather than to the person."""
        return self.category not in ("demographic", "systemic")


_FILE = Path(__file__).with_name("catalogue.toml")
CATALOGUE: Mapping[str, Biomarker] = {name: parse(Biomarker, entry, name) for name, entry in read_toml(_FILE).items()}
