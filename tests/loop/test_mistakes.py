"""A mistake in a run file names the key and the nearest valid name."""

import subprocess
import sys

import pytest

import glaucofed
from glaucofed.synthetic import cohort, write_source
from glaucofed_clients.site import Site
from glaucofed_common.config import parse
from glaucofed_common.settings.mlp import MlpTask

GOOD = """
[[sites]]
name = "north"
sources = ["north.toml"]

[[tasks]]
name = "diagnosis"
node = "tabular"
model = "mlp"
repeats = 1
rounds = 2
"""
MISTAKES = [
    ("[[sites]]", "sed = 1\n[[sites]]", "sed: unknown key; did you mean 'seed'?"),
    ("sources", "source", "sites[1].source: unknown key; did you mean 'sources'?"),
    ("north.toml", "nrth.toml", "did you mean 'north.toml'?"),
    ('"north"', '"../north"', "sites[1].name: '../north' is not a usable name"),
    (
        '.toml"]',
        '.toml"]\npolicy = { min_patient = 1 }',
        "policy.min_patient: unknown key; did you mean 'min_patients'?",
    ),
    ('"mlp"', '"mpl"', "model: 'mpl' is not known; did you mean 'mlp'?"),
    ("model =", "modle =", "tasks[1].modle: unknown key; did you mean 'model'?"),
    ('"tabular"', '"tabluar"', "did you mean 'tabular'?"),
    ("rounds", "round", "tasks[1].round: unknown key; did you mean 'rounds'?"),
    ("rounds = 2", "rounds = 0", "tasks[1].rounds: Input should be greater than or equal to 1"),
    ("rounds = 2", 'optimiser = "fedadm"', "did you mean 'fedadam'?"),
    ("rounds = 2", 'holdout = ["norht"]', "did you mean 'north'?"),
    ("rounds = 2", 'biomarkers = ["rnfl_avg"]', "did you mean 'rnfl_average'?"),
    ("rounds = 2", 'aggregation = "median"', "add `masking = false`"),
    ("rounds = 2", "rounds =", "not valid TOML"),
]


@pytest.fixture
def run_file(tmp_path):
    write_source(cohort(40, biomarkers=["iop", "rnfl_average"]), tmp_path / "north.toml")
    (tmp_path / "run.toml").write_text(GOOD)
    return tmp_path / "run.toml"


@pytest.mark.parametrize(("right", "wrong", "message"), MISTAKES)
def test_a_mistake_is_named(run_file, right, wrong, message):
    run_file.write_text(GOOD.replace(right, wrong))
    with pytest.raises(glaucofed.InputError) as error:
        glaucofed.simulate(run_file, run_file.parent / "out")
    assert message in str(error.value)


def test_a_mistake_exits_2(run_file, cli):
    run_file.write_text(GOOD.replace("rounds", "round"))
    assert "did you mean 'rounds'" in cli("simulate", run_file, "--out", run_file.parent / "out", code=2).stderr


def test_a_simulation_replaces_only_its_own_files_and_only_with_good_input(run_file):
    out = run_file.parent / "out"
    (out / "models").mkdir(parents=True)
    with pytest.raises(glaucofed.InputError, match="not written by a simulation"):
        glaucofed.simulate(run_file, out)
    (out / "models").rename(out / "mine")

    hashes = [glaucofed.simulate(run_file, out)["tasks"]["diagnosis"]["hash"] for _ in range(2)]
    assert hashes[0] == hashes[1]
    (run_file.parent / "north.csv").unlink()
    with pytest.raises(glaucofed.InputError):
        glaucofed.simulate(run_file, out)
    assert all((out / name).exists() for name in ("mine", "report.html", "sites/north/models/diagnosis/card.json"))


def test_help_status_and_import_do_without_torch(run_file):
    script = """
import sys
from glaucofed.cli.main import app
for command in ["--help"], ["site", "init", "s"], ["site", "import", "s", "north.toml"], ["site", "status", "s"]:
    app(command, standalone_mode=False)
print("heavy:", *sorted({"torch", "flwr"} & sys.modules.keys()))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=run_file.parent, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "heavy:"


def test_a_wrong_item_is_one_fault_and_an_empty_list_another():
    for hidden, fault in ([0], r"hidden\[1\]: Input should be greater[^\n]*$"), ([], "hidden: Tuple should have"):
        with pytest.raises(glaucofed.InputError, match=f"^run.toml: {fault}"):
            parse(MlpTask, {"name": "a", "node": "tabular", "model": "mlp", "hidden": hidden}, "run.toml")


def test_a_misspelt_table_of_a_sites_settings_is_named(tmp_path):
    site = Site.create(tmp_path, "north")
    with (tmp_path / "site.toml").open("a") as settings:
        settings.write("[reliabilty]\nfixation_losses = 20\n")
    with pytest.raises(glaucofed.InputError, match="did you mean 'reliability'"):
        site.exams()
