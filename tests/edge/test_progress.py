from hypothesis import given
from hypothesis import strategies as st

from glaucofed_clients.edge.progress import MAX_GAPS, Progress


def missing(progress):
    return [number for first, last in progress.gaps for number in range(first, last + 1)]


@given(st.lists(st.tuples(st.sampled_from(["arrived", "expect", "abandon"]), st.integers(1, 30))))
def test_the_gaps_are_exactly_what_has_not_come(steps):
    progress, here, highest = Progress(), set(), 0
    for step, number in steps:
        getattr(progress, step)(number)
        here |= {"arrived": {number}, "expect": set(), "abandon": set(range(1, number + 1))}[step]
        highest = max(highest, number)
        absent = sorted(set(range(1, highest + 1)) - here)
        assert missing(progress) == absent
        assert progress.settled_through == (absent[0] - 1 if absent else highest)


def test_many_gaps_take_bounded_room_and_none_is_forgotten():
    progress = Progress()
    for number in range(2, 2001, 2):
        progress.arrived(number)
    assert len(progress.gaps) == MAX_GAPS
    assert set(missing(progress)) >= set(range(1, 2000, 2))
    for number in missing(progress):
        progress.arrived(number)
    assert progress.settled_through == 2000
