import re
import sys
from types import ModuleType

from sklearn.metrics import roc_auc_score

from glaucofed.simulation.runner import run_sites
from glaucofed_clients.assess import assess
from glaucofed_clients.ingest import import_file
from glaucofed_clients.site import Site
from glaucofed_common import kinds
from tests.engine.toy import toy_site
from tests.guides import ROOT
from tests.sites import make_run
from tests.tabular.builders import eyes
from tests.tabular.runs import run


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs/extending.md").read_text(), re.M | re.S)


def install(monkeypatch, name, source, line):
    module = ModuleType(name)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(source, vars(module))
    monkeypatch.setitem(kinds.KINDS, *eval(f"{{{line}}}", dict(vars(kinds))).popitem())


def test_the_guides_node_runs_masked_and_without_a_small_site(tmp_path, monkeypatch):
    install(monkeypatch, "glaucofed.census", *blocks("python")[2:])
    sites = [toy_site(tmp_path, "a", 10), toy_site(tmp_path, "b", 20), toy_site(tmp_path, "c", 70, patients=3)]
    task = {"name": "census", "node": "census", "model": "census"}
    record = run_sites(make_run(sites, task), sites, tmp_path / "out")["tasks"]["census"]
    assert (record["consortium_mean"], record["protection"]["masked"]) == (15, True)


def test_the_guides_model_trains_on_the_guides_biomarker(tmp_path, monkeypatch):
    install(monkeypatch, "glaucofed_common.models.curves", *blocks("python")[:2])

    def clinic(patients, seed):
        frame = eyes(patients, seed, ("iop", "rnfl_average"))
        return frame.assign(corneal_hysteresis=frame.pop("rnfl_average") / 9)

    headers = {"patient": "id", "label": "glaucoma", "iop": "IOP", "corneal_hysteresis": "CH"}
    clinic(200, 0).rename(columns=headers).to_csv(tmp_path / "clinic.csv", index=False)
    (tmp_path / "clinic.toml").write_text(blocks("toml")[0])
    site = Site.create(tmp_path / "site", "clinic", salt="clinic")
    import_file(site, tmp_path / "clinic.toml")

    model, fresh = run(tmp_path / "out", [site], {"model": "curves", "knots": 5}).model, clinic(1000, 1)
    assert model.card.biomarkers == ("corneal_hysteresis", "iop") and model.weights["bends"].shape == (2, 5)
    assert model.weights["bends"].any()
    assert roc_auc_score(fresh["label"], assess(model, fresh)["risk"]) > 0.86
