import pytest

from glaucofed.simulation.runner import run_sites
from glaucofed_common.config import load
from glaucofed_common.runfile import Run
from tests.deploy.consortium import NAMES, diagnosis, hospitals, undisturbed_hash, write_run
from tests.deploy.stock import flwr_run, stock_flower
from tests.guides import ROOT

pytestmark = pytest.mark.system


def test_the_flower_runtime_gives_the_in_process_model_and_enrols_no_site_for_good(tmp_path):
    run_file, sites = write_run(tmp_path, rounds=2), hospitals(tmp_path / "out")
    record = run_sites(load(Run, run_file), sites, tmp_path / "out", "flower")["tasks"]["diagnosis"]
    assert record["hash"] == undisturbed_hash(run_file, tmp_path)
    assert all(record["sites"][name]["pooled"]["auc"]["value"] > 0.6 for name in NAMES)
    assert not any("[server]" in (site.folder / "site.toml").read_text() for site in sites)


def test_the_same_apps_run_with_flwr_run_on_stock_supernodes(tmp_path):
    run_file = write_run(tmp_path, rounds=1, names=NAMES[:2])
    with stock_flower(tmp_path, hospitals(tmp_path, NAMES[:2])) as terminal:
        flwr_run(terminal, ROOT / "deploy" / "flower", {"run-file": str(run_file), "out": str(tmp_path / "out")})
    assert diagnosis(tmp_path / "out")["hash"] == undisturbed_hash(run_file, tmp_path)
    assert (tmp_path / "out" / "report.html").exists()
