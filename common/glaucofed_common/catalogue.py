"""The biomarkers that glaucofed knows. They are listed in `catalogue.toml`."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from glaucofed_common.config import Strict, parse, read_toml


class Biomarker(Strict):
    unit: str
    category: str
    title: str | None = None
    low: float | None = None
    high: float | None = None
    typical: float | None = None
    spread: float | None = Field(None, gt=0)
    synonyms: tuple[str, ...] = ()
    codes: dict[str, str] = Field(default_factory=dict)


_FILE = Path(__file__).with_name("catalogue.toml")
CATALOGUE: Mapping[str, Biomarker] = {name: parse(Biomarker, entry, name) for name, entry in read_toml(_FILE).items()}
