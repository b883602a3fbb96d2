"""Which sequence numbers of a stream have reached the site."""

from bisect import bisect_right
from dataclasses import dataclass, field

MAX_GAPS = 200


@dataclass
class Progress:
    highest: int = 0  # the highest number known to have been sent
    gaps: list[tuple[int, int]] = field(default_factory=list)  # (first, last) of what is missing below it, in order

    @property
    def settled_through(self) -> int:
        return self.gaps[0][0] - 1 if self.gaps else self.highest

    @property
    def missing(self) -> int:
        return sum(last - first + 1 for first, last in self.gaps)

    def arrived(self, sequence: int) -> None:
        if sequence > self.highest:
            if sequence > self.highest + 1:
                self.expect(sequence - 1)
            self.highest = sequence
            return
        place = bisect_right(self.gaps, sequence, key=lambda gap: gap[0]) - 1
        if place >= 0 and sequence <= self.gaps[place][1]:
            first, last = self.gaps[place]
            rest = (first, sequence - 1), (sequence + 1, last)
            self.gaps[place : place + 1] = [(start, end) for start, end in rest if start <= end]
            self._bound()

    def expect(self, sequence: int) -> None:
        """The device has sent everything up to `sequence`."""
        if sequence <= self.highest:
            return
        first = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.highest else self.highest + 1
        self.gaps.append((first, sequence))
        self.highest = sequence
        self._bound()

    def abandon(self, through: int) -> int:
        """The device holds nothing up to `through` any more. Returns how many of those readings never came."""
        self.expect(through)
        before = self.missing
        self.gaps = [(max(first, through + 1), last) for first, last in self.gaps if last > through]
        return before - self.missing

    def _bound(self) -> None:
        """Joining two gaps asks for readings that are here already, which does no harm."""
        if len(self.gaps) > MAX_GAPS:
            self.gaps[-2:] = [(self.gaps[-2][0], self.gaps[-1][1])]
