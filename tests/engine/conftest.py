import pytest

from glaucofed_common.kinds import KINDS
from tests.engine import toy


@pytest.fixture(autouse=True)
def toy_kind(monkeypatch):
    monkeypatch.setitem(KINDS, "toy", toy.KIND)
