import pytest

from glaucofed.synthetic import cohort
from glaucofed_clients.edge.registry import BrokerSettings
from glaucofed_clients.edge.setup import configure
from glaucofed_clients.review.page import review_page
from glaucofed_clients.site import Site
from glaucofed_common.errors import InputError
from glaucofed_common.policy import Privacy
from tests.pages.test_interfaces import command
from tests.sites import make_site


def test_the_review_follows_the_real_configuration(tmp_path):
    frame = cohort(30, biomarkers=["age", "iop"])
    usual = review_page(make_site(tmp_path, "usual", frame))
    site = make_site(
        tmp_path, "strict", frame, biomarkers=("iop", "<b>x"), require_masking=True, privacy=Privacy(epsilon=2)
    )
    configure(site, BrokerSettings(broker="mosquitto", port=28883, hosts=("eye.example",)))
    strict = review_page(site)

    for text in "A server that asks without masks", "Inference from models", "embedded broker":
        assert (text in usual, text in strict) == (True, False)
    for text in (
        "all interfaces, port 28883",
        "<b>1</b><span>ports open",
        "keeps back: age",
        "epsilon 2 and",
        "&lt;b&gt;x",
    ):
        assert (text in usual, text in strict) == (False, True)
    assert "others can read" not in strict
    site.folder.chmod(0o755)
    (site.folder / "store.sqlite").chmod(0o644)
    assert "others can read" in review_page(site)


def test_the_review_replaces_only_an_earlier_one(tmp_path):
    site = Site.create(tmp_path / "site", "north")
    for _ in range(2):
        command("site", "review", site.folder, "--out", tmp_path / "review.html")
    with pytest.raises(InputError, match="not an earlier review"):
        command("site", "review", site.folder, "--out", site.folder / "site.toml")
    assert Site.open(site.folder).name == "north"
