import pytest

from tests.guides import Terminal


@pytest.mark.system
def test_the_guide_runs_as_written(tmp_path):
    with Terminal(tmp_path) as terminal:
        shown = terminal.follow("docs/compare.md")
    assert "compare, on synthetic data" in shown
    assert "is better than base" in shown
    assert "tri_lstm_shuffled" in shown
