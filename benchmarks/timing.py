"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

# Linux counts a parent's memory in its child's peak, so a small process stands between.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(ours, baseline, repeats: int = 3) -> dict:
    """Time both in turn, and compare their medians."""
    pairs = [(seconds(ours), seconds(baseline)) for _ in range(repeats)]
    mine, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    return {"ours_s": round(mine, 4), "baseline_s": round(theirs, 4), "ratio": round(theirs / mine, 2)}


def command(*arguments) -> dict:
    """A glaucofed command's seconds from start to exit, and its peak memory in MB."""
    line = [sys.executable, "-c", METER, sys.executable, "-m", "glaucofed", *map(str, arguments)]
    took, kilobytes = subprocess.check_output(line).split()
    return {"s": round(float(took), 2), "mb": int(kilobytes) // 1024}


def real_data() -> Path:
    if "GLAUCOFED_DATA" not in os.environ:
        sys.exit("set GLAUCOFED_DATA to the folder of public data sets")
    return Path(os.environ["GLAUCOFED_DATA"])
