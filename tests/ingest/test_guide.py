import pytest

from tests.guides import Terminal


@pytest.mark.system
def test_the_first_import_runs_as_written(tmp_path):
    with Terminal(tmp_path) as terminal:
        shown = terminal.follow("docs/data.md")
    for words in "It asks what yes and no mean.", "row 2, column 'CCT': 5200", "2 rows read, 2 stored", "Erased":
        assert words in shown
