"""Sums as fixed-point integers, so that neither the order of replies nor masking changes a total.

All sums of a round are laid end to end in two vectors, one of 32-bit and one of 64-bit words. A term takes at most
`bits - 10` bits, so the 256 sites that a run may have cannot overflow a word.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from glaucofed_common.messages import Array, Arrays, SumSpec

WORDS = {"32": np.uint32, "64": np.uint64}
HEADROOM = 10

Specs = Mapping[str, SumSpec]


class OutOfRange(ValueError):
    """A sum has the wrong shape, or a value outside its declared range. The text holds no value."""


def zeros(specs: Specs) -> dict[str, Array]:
    sizes = {bits: sum(math.prod(spec.shape) for spec in specs.values() if str(spec.bits) == bits) for bits in WORDS}
    return {bits: np.zeros(sizes[bits], word) for bits, word in WORDS.items()}


def encode(values: Arrays, specs: Specs) -> dict[str, Array]:
    """One site's terms as words. A sum that is absent is zero."""
    words = zeros(specs)
    for name, spec, place in _places(words, specs):
        if name in values:
            if values[name].shape != place.shape:
                raise OutOfRange(f"sum '{name}' has the wrong shape")
            _check_range(name, values[name], spec, sites=1)
            place[...] = np.rint(values[name] * _scale(spec))
    return words


def decode(words: Arrays, specs: Specs, sites: int) -> dict[str, Array]:
    """The words of `sites` added terms, as float64."""
    check_layout(words, specs)
    values = {}
    for name, spec, place in _places(words, specs):
        values[name] = np.asarray(place * (1 / _scale(spec)))
        _check_range(name, values[name], spec, sites)
    return values


def check_layout(words: Arrays, specs: Specs) -> None:
    def layout(arrays: Arrays) -> object:
        return {bits: (vector.shape, vector.dtype) for bits, vector in arrays.items()}

    if layout(words) != layout(zeros(specs)):
        raise OutOfRange("the sums have the wrong shape")


def add(total: Arrays, words: Arrays, sign: int = 1) -> None:
    """Add or subtract in place, modulo the word size."""
    for bits, vector in total.items():
        (np.add if sign > 0 else np.subtract)(vector, words[bits], out=vector)


def _places(words: Arrays, specs: Specs) -> Iterator[tuple[str, SumSpec, Array]]:
    """Each sum with a signed view of its words."""
    offsets = dict.fromkeys(WORDS, 0)
    for name in sorted(specs):
        spec, bits = specs[name], str(specs[name].bits)
        start, offsets[bits] = offsets[bits], offsets[bits] + math.prod(spec.shape)
        yield name, spec, words[bits][start : offsets[bits]].view(f"int{bits}").reshape(spec.shape)


def _scale(spec: SumSpec) -> float:
    """A power of two, so that whole numbers stay exact."""
    return 2.0 ** (spec.bits - HEADROOM - math.ceil(math.log2(max(-spec.low, spec.high))))


def _check_range(name: str, values: Array, spec: SumSpec, sites: int) -> None:
    """Zero is always in range, because a withheld entry leaves as zero. NaN never is."""
    rounding = 1 / _scale(spec)
    low, high = spec.low * (1 + 1e-6) - rounding if spec.low < 0 else 0, spec.high * (1 + 1e-6) + rounding
    if not (values.min(initial=0) >= sites * low and values.max(initial=0) <= sites * max(high, 0)):
        raise OutOfRange(
            f"sum '{name}' is not finite, or is outside its range of {spec.low:g} to {spec.high:g} per site"
        )
