import pytest

from benchmarks.brokers import Mosquitto, broker_site
from glaucofed_clients.edge.intake import Intake
from glaucofed_clients.edge.service import running
from tests.edge.rig import enrol


@pytest.fixture
def site(tmp_path):
    """A site that uses the embedded broker, and is not running."""
    return broker_site(tmp_path / "site", "embedded", timezone="Australia/Sydney")


@pytest.fixture
def intake(site):
    enrol(site)
    return Intake(site)


@pytest.fixture
def mosquitto(tmp_path):
    """A running Mosquitto. Its site's bridge is not running."""
    with Mosquitto(broker_site(tmp_path / "site")) as broker:
        yield broker


@pytest.fixture(params=["embedded", "mosquitto"])
def live(request):
    """A site whose bridge is at work, with each broker."""
    site = request.getfixturevalue("site") if request.param == "embedded" else request.getfixturevalue("mosquitto").site
    with running(site):
        yield site
