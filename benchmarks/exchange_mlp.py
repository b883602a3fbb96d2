"""One exchange of a small MLP with three sites over TLS: our agents against stock SuperNodes."""

from benchmarks.exchanges import MLP, compare


def run() -> dict:
    return compare(MLP, rounds=20)
