from glaucofed.synthetic import cohort
from glaucofed_clients.edge.registry import BrokerSettings
from glaucofed_clients.edge.setup import configure
from glaucofed_clients.review.page import review_page
from glaucofed_common.policy import Privacy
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
    for text in "all interfaces, port 28883", "keeps back: age", "epsilon 2 and", "&lt;b&gt;x":
        assert (text in usual, text in strict) == (False, True)
    assert "others can read" not in strict
    site.folder.chmod(0o755)
    (site.folder / "store.sqlite").chmod(0o644)
    assert "others can read" in review_page(site)
