"""Risks from a model that never saw the test patients. Fusion is fitted and scored on these. They stay at the site."""

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame
from safetensors.numpy import load

from glaucofed_clients.site import Site
from glaucofed_common.files import write_file
from glaucofed_common.modelfolder import pack_arrays


def keep_scores(site: Site, task: str, exams: DataFrame, risks: ArrayLike, tested: ArrayLike) -> None:
    """`tested` marks the rows whose patients the model never saw. Give NaN for rows that it may have memorised."""
    arrays = {"exam": exams["exam"].to_numpy(np.int64), "risk": np.asarray(risks, float), "tested": np.asarray(tested)}
    write_file(site.cache / "scores" / f"{task}.safetensors", pack_arrays(arrays))


def kept_scores(site: Site, task: str, exams: DataFrame) -> DataFrame:
    """`risk` and `tested` on the index of `exams`; NaN and False for rows that have none."""
    path = site.cache / "scores" / f"{task}.safetensors"
    kept = DataFrame(load(path.read_bytes()) if path.exists() else {}, columns=["exam", "risk", "tested"])
    rows = kept.set_index("exam").reindex(exams["exam"]).set_axis(exams.index)
    return DataFrame({"risk": rows["risk"].astype(float), "tested": rows["tested"].eq(True)})
