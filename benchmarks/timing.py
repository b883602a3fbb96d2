"""What the benchmarks share."""

import os
import statistics
import sys
import time
from pathlib import Path


def seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(ours, baseline, repeats: int = 3) -> dict:
    """Time both in turn, and compare their medians."""
    pairs = [(seconds(ours), seconds(baseline)) for _ in range(repeats)]
    mine, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    return {"ours_s": round(mine, 4), "baseline_s": round(theirs, 4), "ratio": round(theirs / mine, 2)}


def real_data() -> Path:
    if "GLAUCOFED_DATA" not in os.environ:
        sys.exit("set GLAUCOFED_DATA to the folder of public data sets")
    return Path(os.environ["GLAUCOFED_DATA"])
