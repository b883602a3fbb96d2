"""One exchange of a 9 MB model with three sites over TLS: our agents against stock SuperNodes."""

from benchmarks.exchanges import NINE_MB, compare


def run() -> dict:
    return compare(NINE_MB, rounds=6)
