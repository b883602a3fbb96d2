import pytest

from glaucofed_clients.clinic.service import running
from tests.browser import chromium
from tests.pages.clinics import clinic_site


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Shared, so read only."""
    return clinic_site(tmp_path_factory.mktemp("clinic"))


@pytest.fixture(scope="module")
def clinic(site):
    with running(site) as served:
        yield served
