"""The example source files, on the public data sets."""

import json
from pathlib import Path

import pandas as pd
import pytest

from glaucofed_clients.ingest import import_file
from glaucofed_common.config import load
from glaucofed_common.runfile import Run
from tests.ingest.files import kinds

EXAMPLES = Path(__file__).parents[2] / "deploy" / "examples"


def edited(tmp_path, name, old, new):
    text = (EXAMPLES / f"{name}.toml").read_text()
    assert old in text
    (tmp_path / "edited.toml").write_text(text.replace(old, new))
    return tmp_path / "edited.toml"


@pytest.mark.parametrize(
    ("name", "rows", "findings"),
    [
        ("acrima", 525, {"no_patient_id", "shortcut"}),
        ("budapest", 2267, set()),
        ("chase", 20, set()),
        ("humphrey-healthy", 263, set()),
        ("papila", 488, {"missingness_leak"}),
        ("parra", 1604, {"impossible_value"}),
        ("rossa", 60, {"no_patient_id"}),
    ],
)
def test_examples(site, real_data, name, rows, findings):
    report = import_file(site, EXAMPLES / f"{name}.toml", real_data)
    assert (len(site.store.exams()), {finding.kind for finding in report.findings}) == (rows, findings)


def test_the_run_files_name_sources_that_are_there():
    runs = [load(Run, path) for path in EXAMPLES.glob("run-*.toml")]
    assert len(runs) == 3
    assert all((EXAMPLES / source).is_file() for run in runs for site in run.sites for source in site.sources)


def test_kim_has_five_impossible_values_and_no_ids(site, real_data):
    report = import_file(site, real_data / "kim" / "ds_whole.csv")
    assert (sorted(one.column for one in report.refused), report.rows_stored) == (["MD"] * 4 + ["PSD"], 499)
    assert ("no_patient_id", "patient") in kinds(report)


@pytest.mark.parametrize("tonometer", ["iop_perkins", "iop_pneumatic"])
def test_papila_leaks_by_field_and_by_tonometer(site, real_data, tmp_path, tonometer):
    source = edited(tmp_path, "papila", '{ first = ["iop_perkins", "iop_pneumatic"] }', f'"{tonometer}"')
    assert kinds(import_file(site, source, real_data)) == {
        ("missingness_leak", "field_md"),
        ("missingness_leak", "iop"),
    }


@pytest.mark.system
def test_papila_scores_honestly_with_its_leaking_column_mapped(real_data, tmp_path, cli):
    task = '[[tasks]]\nname = "diagnosis"\nnode = "tabular"\nmodel = "mlp"'
    (tmp_path / "run.toml").write_text(f"[[sites]]\nname = 'papila'\nsources = ['{EXAMPLES}/papila.toml']\n{task}")
    cli("simulate", tmp_path / "run.toml", "--data", real_data, "--out", tmp_path / "out")
    arms = json.loads((tmp_path / "out" / "results.json").read_text())["tasks"]["diagnosis"]["sites"]["papila"]
    assert all(0.68 < arms[arm]["auc"]["value"] < 0.83 for arm in ("federated", "alone", "baseline", "pooled"))


def test_budapest_without_its_scale(site, real_data, tmp_path):
    source = edited(tmp_path, "budapest", ", scale = -1", "")
    source.write_text(source.read_text().replace('device = "Octopus"', ""))
    assert kinds(import_file(site, source, real_data)) == {("sign", "field_md")}


def test_hygd_has_eight_duplicates_that_share_their_splits(site, real_data):
    (finding,) = import_file(site, EXAMPLES / "hygd.toml", real_data).findings
    draws = site.store.exams().groupby("photo")["draw"]
    assert finding.message.startswith("8 images")
    assert ((draws.size() == 2).sum(), draws.nunique().max()) == (8, 1)


def test_grape_has_its_visits_photos_and_labels(site, real_data):
    for name in "grape", "grape-baseline", "grape-progression":
        assert import_file(site, EXAMPLES / f"{name}.toml", real_data).refused == []
    exams = site.store.exams()
    counts = exams[["field_mean_sensitivity", "label", "photo", "corneal_thickness"]].count().tolist()
    assert (exams["series"].nunique(), counts) == (263, [1115, 1115, 631, 263])
    assert exams.groupby("series")["day"].is_monotonic_increasing.all()


def test_humphrey_fields_are_averaged_without_the_blind_spot(site, real_data):
    report = import_file(site, EXAMPLES / "humphrey-retest.toml", real_data)
    table = pd.read_csv(real_data / "humphrey" / "retest.csv").query("fl < 0.33")
    expected = table.loc[:, "l1":"l54"].drop(columns=["l26", "l35"]).mean(axis=1)
    assert sorted(site.store.exams()["field_mean_sensitivity"].dropna()) == pytest.approx(sorted(expected))
    assert (len(report.refused), site.store.exams()["series"].nunique()) == (7, 30)
