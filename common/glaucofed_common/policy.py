"""What a site allows. It is read from the site's own `policy.toml`, and never from the server."""

from pydantic import Field

from glaucofed_common.config import Strict


class Privacy(Strict):
    """Patient-level differential privacy for one task."""

    epsilon: float = Field(gt=0)
    delta: float = Field(default=1e-5, gt=0, lt=1)


class Policy(Strict):
    min_patients: int = Field(default=10, ge=1)  # nothing over fewer distinct patients leaves
    tasks: tuple[str, ...] | None = None  # None allows all, here and below
    models: tuple[str, ...] | None = None
    biomarkers: tuple[str, ...] | None = None
    max_rounds: int = Field(default=2000, ge=1)  # exchanges of one task
    require_masking: bool = False
    peers: dict[str, str] = Field(default_factory=dict)  # site name: its signing key, as its `site review` shows it
    privacy: Privacy | None = None  # the least protection that any task gets
    budget: float | None = Field(
        default=None, gt=0
    )  # epsilon over all runs; None: the epsilon of `privacy`, if that is set
