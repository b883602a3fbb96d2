from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.question_scores import outcomes
from glaucofed_clients.clinic.answers import DECLINED
from glaucofed_clients.clinic.understanding import examples, understand
from glaucofed_common.catalogue import CATALOGUE, Biomarker


def test_wordings_that_the_matcher_was_not_built_on():
    """Do not tune on `blind.tsv`. To learn from it, move it to the development set, and have a new one written."""
    counts = Counter(outcomes("blind").values())
    assert counts["answered treatment"] == 0
    assert counts["right"] >= 0.9 * counts.total()
    assert counts["right"] + counts["declined"] >= counts.total() - 1


def test_the_development_wordings():
    counts = Counter(outcomes("development").values())
    assert counts["right"] >= 0.97 * counts.total()
    assert counts["right"] + counts["declined"] >= counts.total() - 1


@pytest.mark.parametrize(
    ("question", "measures"),
    [
        ("is the nerve fibre layer thinning inferiorly?", [["rnfl_inferior"]]),
        ("latest superior and inferior RNFL", [["rnfl_superior"], ["rnfl_inferior"]]),
        ("what is the vertical C/D?", [["cup_disc_vertical"]]),
        ("what was the PSD on the latest feild?", [["field_psd"]]),
    ],
)
def test_which_measure_is_meant(question, measures):
    assert understand(question, CATALOGUE).measures == measures


@pytest.mark.parametrize("question", ["Is the superior field getting worse?", "Is the other eye getting worse?", ""])
def test_no_other_fact_stands_in_for_one_that_is_not_held(question):
    assert understand(question, CATALOGUE).intent in DECLINED


@pytest.mark.parametrize(
    ("question", "side"),
    [("IOP OS?", "left"), ("is her right field worse", "right"), ("what is the risk right now", None)],
)
def test_which_eye_is_meant(question, side):
    assert understand(question, CATALOGUE).side == side


@pytest.mark.parametrize(
    "question",
    [
        "how do I get the IOP down",
        "best way to keep her pressure under 18?",
        "what would slow the RNFL loss",
        "should we push the pressure lower given the field?",
        "can the thinning be stopped",
        "anything to protect the field?",
    ],
)
def test_asking_how_to_change_a_measure_is_asking_for_treatment(question):
    assert understand(question, CATALOGUE).intent == "treatment"


def test_a_declared_biomarker_can_be_asked_for():
    known = {**CATALOGUE, "corneal_hysteresis": Biomarker(unit="mmHg", category="anatomy")}
    assert understand("what is the corneal hysteresis?", known).measures == [["corneal_hysteresis"]]


@given(st.text(max_size=60))
def test_any_text_is_understood_or_declined(text):
    assert understand(f"risk of {text}", CATALOGUE).intent in dict(examples())
