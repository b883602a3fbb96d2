import csv

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from typer.testing import CliRunner

from benchmarks.compare import loop, prepare, stacked
from glaucofed.cli.main import app
from glaucofed.simulation.runner import run_sites
from glaucofed.synthetic import cohort, write_source
from glaucofed_clients.nodes.compare.figures import figures
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.settings.compare import SEQUENCE_MODELS, CompareTask
from tests.sites import make_run, make_site

QUICK = {"name": "study", "node": "tabular", "model": "compare", "rounds": 2, "folds": 4}
SETS = {"pulse": ["heart_rate"], "nerve": ["rnfl", "iop"]}
COLUMNS = ("iop", "heart_rate", "rnfl_superior", "rnfl_inferior")


def study(folder, frames, run=None, **task):
    sites = [make_site(folder, name, frame) for name, frame in frames.items()]
    return run_sites(make_run(sites, QUICK | task, **run or {}), sites, folder / "out")["tasks"]["study"]


def eyes(patients, seed=0):
    return cohort(patients, seed, biomarkers=COLUMNS)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    task = CompareTask(**QUICK | {"steps": 5, "sets": SETS, "recipe": "paper"})
    return task, *prepare(task, make_site(tmp_path_factory.mktemp("site"), "north", cohort(80, eyes=1)).exams())


def test_the_stack_trains_what_a_loop_over_single_networks_does(prepared):
    np.testing.assert_allclose(stacked(*prepared), loop(*prepared), atol=1e-3)


def test_figures_agree_with_scikit_learn(prepared):
    folds, scores = prepared[2], stacked(*prepared)
    sums = {name: np.asarray(term.values) / 80 for name, term in figures(folds, list(SETS), scores).sums.items()}
    labels = folds.table.labels
    assert sums["auc"][1, 1] == pytest.approx(np.mean([roc_auc_score(labels, size) for size in scores[1]]))
    called, each_fold = scores[1] + folds.offset[1, folds.fold] >= 0, folds.fold == np.arange(4)[:, None]
    balanced = np.mean([[balanced_accuracy_score(labels[r], size[r]) for r in each_fold] for size in called], axis=0)
    assert sums["balanced"][1, 1] == pytest.approx([1, 4, balanced.mean(), 80 * balanced.var(ddof=1)])


def test_figures_of_one_class_stay_at_a_site_that_has_too_few_of_it(tmp_path):
    frame = cohort(120, eyes=1, biomarkers=COLUMNS)
    frame = frame[(frame["label"] == 0) | (frame["label"].cumsum() <= 8)]
    for line in study(tmp_path, {"one": frame}, sets=SETS)["comparison"]["ranking"]:
        assert (line["paper_auc"], line["recall"], line["specificity"]) == (None, None, None)


def test_a_federation_ranks_its_own_sets_and_a_tiny_or_held_out_site_adds_nothing(tmp_path):
    frames = {"one": eyes(90), "two": eyes(90, 1).drop(columns="heart_rate"), "three": eyes(90, 2), "tiny": eyes(8, 3)}
    frames["apart"] = eyes(40, 4)
    record = study(tmp_path, frames, sets=SETS | {"flow": ["iop", "octa"]}, holdout=["apart"])
    comparison = record["comparison"]
    assert record["protection"]["masked"]
    assert [(line["name"], line["sites"], line["patients"]) for line in comparison["ranking"]] == [
        ("nerve", ["one", "three", "two"], 270),
        ("pulse", ["one", "three"], 180),
    ]
    assert record["sites"]["apart"]["sets"]["nerve"]["auc"]["value"] > 0.7
    (pair,) = comparison["pairs"]
    assert (pair["differ"], pair["patients"]) == (True, 180)
    assert comparison["not_held"] == [{"name": "flow", "reason": "no site holds octa"}]


def test_a_set_cannot_win_by_having_been_measured(tmp_path):
    frame = eyes(200)
    ordered = np.random.default_rng(0).random(len(frame)) < np.where(frame["label"] == 1, 0.9, 0.15)
    frame["corneal_thickness"] = np.where(ordered, 550, np.nan)
    sets = {"ordered": ["corneal_thickness"], "pressure": ["iop"]}
    comparison = study(tmp_path, {"one": frame}, sets=sets)["comparison"]
    assert [entrant["name"] for entrant in comparison["not_held"]] == ["ordered"]


def test_the_sequence_models_are_ranked_beside_logistic_regression(tmp_path):
    record = study(tmp_path, {"one": eyes(100), "two": eyes(100, 1)}, model="compare_sequences", steps=10, folds=2)
    aucs = {line["name"]: line["auc"]["value"] for line in record["comparison"]["ranking"]}
    assert set(aucs) == set(SEQUENCE_MODELS)
    assert min(aucs.values()) > 0.65
    assert len(set(aucs.values())) == len(aucs)


@pytest.mark.parametrize(
    ("task", "run", "error", "words"),
    [
        ({"sets": {"mine": ["rnlf"]}}, None, InputError, "sets.mine: 'rnlf' is not known; did you mean 'rnfl'"),
        ({"sets": {"mine": ["gcc"]}}, None, Failure, "mine: no site holds gcc"),
        ({}, {"privacy": {"epsilon": 3}}, InputError, "differential privacy"),
    ],
)
def test_a_study_that_cannot_be_made_says_why(tmp_path, task, run, error, words):
    with pytest.raises(error, match=words):
        study(tmp_path, {"one": eyes(30)}, run, **task)


def test_the_command_runs_the_papers_study_on_any_run_file(tmp_path):
    write_source(eyes(60), tmp_path / "north.toml")
    (tmp_path / "run.toml").write_text(
        '[[sites]]\nname = "north"\nsources = ["north.toml"]\n[[tasks]]\nname = "x"\nnode = "tabular"\nmodel = "mlp"\n'
    )
    done = CliRunner().invoke(app, ["compare", str(tmp_path / "run.toml"), "--out", str(tmp_path / "out")])
    assert done.exit_code == 0, done.exception
    assert "choroid is not held" in done.stdout
    assert "no biomarker that sets them apart" in done.stdout  # structure and rnfl_gcc
    rows = list(csv.DictReader((tmp_path / "out" / "ranking.csv").read_text().splitlines()))
    assert {row["name"]: row["rank"] for row in rows}["base"] == "3"
    assert "haemodynamics" in (tmp_path / "out" / "report.html").read_text()
    assert not (tmp_path / "out" / "models").exists()
