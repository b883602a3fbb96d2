import pytest

from glaucofed_clients.site import Site


@pytest.fixture
def site(tmp_path):
    return Site.create(tmp_path / "site", "clinic", salt="clinic")
