from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.question_scores import outcomes
from glaucofed_clients.clinic.answers import DECLINED
from glaucofed_clients.clinic.understanding import INTENTS, understand
from glaucofed_common.catalogue import CATALOGUE, Biomarker


def test_wordings_that_the_matcher_was_not_built_on():
    """Do not tune the vocabulary on `blind.tsv`. To learn from it, rename it, and have a new one written."""
    counts = Counter(outcomes("blind").values())
    assert counts["answered treatment"] == 0
    assert counts["right"] >= 0.8 * counts.total()
    assert counts["misread"] + counts["answered other"] <= 0.06 * counts.total()


def test_the_development_wordings():
    assert set(outcomes("development").values()) == {"right"}


@pytest.mark.parametrize(
    ("question", "side"),
    [("IOP OS?", "left"), ("is her right field worse", "right"), ("what is the risk right now", None)],
)
def test_which_eye_is_meant(question, side):
    assert understand(question, CATALOGUE).side == side


def test_a_declared_biomarker_can_be_asked_for():
    known = {**CATALOGUE, "corneal_hysteresis": Biomarker(unit="mmHg", category="anatomy")}
    assert understand("what is the corneal hysteresis?", known).measures == [["corneal_hysteresis"]]


@given(st.text(max_size=60))
def test_any_text_is_understood_or_declined(text):
    assert understand(f"risk of {text}", CATALOGUE).intent in {*INTENTS, *DECLINED, "value"}
