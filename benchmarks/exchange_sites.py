"""The cost of a round of a small MLP for 3, 10 and 100 simulated sites, without masking and with it."""

import tempfile
from pathlib import Path

from benchmarks.exchanges import MLP, in_process, synthetic_sites, timed_run

COUNTS = 3, 10, 100


def run() -> dict:
    """`ratio` is the cost per site among 3 over that among 100, without masking: 1 is linear growth."""
    plain, masked = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        everyone = synthetic_sites(Path(scratch), max(COUNTS))
        for count in COUNTS:
            sites = everyone[:count]
            plain[count] = in_process(timed_run(sites, MLP, 20), sites, Path(scratch, f"plain{count}"))
            masked[count] = in_process(timed_run(sites, MLP, 3, True), sites, Path(scratch, f"masked{count}"))
    return {
        "round_s": {count: round(seconds, 4) for count, seconds in plain.items()},
        "masked_round_s": {count: round(seconds, 4) for count, seconds in masked.items()},
        "ratio": round((plain[3] / 3) / (plain[100] / 100), 2),
    }
