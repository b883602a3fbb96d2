import json

import numpy as np
import pandas as pd
import pytest
from opacus.accountants import RDPAccountant

from glaucofed_clients.audit import AuditLog
from glaucofed_clients.exit import admit, describe, release
from glaucofed_clients.ledger import read_ledger
from glaucofed_clients.privacy import Mechanism
from glaucofed_clients.site import Site
from glaucofed_common import fixedpoint
from glaucofed_common.errors import Failure, Refusal
from glaucofed_common.messages import Instruction, Sum, SumSpec, Update
from glaucofed_common.policy import Policy, Privacy
from glaucofed_common.results import Curve, Figure
from glaucofed_common.runfile import Task
from tests.engine import toy
from tests.engine.toy import run_toy, toy_site, toy_sites
from tests.sites import make_site

SPECS = {"a": SumSpec((2,), 0, 10), "b": SumSpec((), 0, 10)}


def instruction(**fields):
    return Instruction(Task(**toy.TASK), 0, "train", **fields)


def released(update, **fields):
    out = release(Policy(), instruction(sums=SPECS, **fields), update)
    return {name: values.tolist() for name, values in fixedpoint.decode(out.words, SPECS, 1).items()}, out.results


def test_nothing_over_fewer_than_ten_patients_leaves():
    results = {
        "federated/auc": Figure(value=0.9, patients=17),
        "federated/recall": Figure(value=0.8, low=0.7, high=1, patients=9),
        "curves/federated/roc": Curve(x=(0, 1), y=(0, 1), patients=9),
        "subgroups/device/Rare/auc": Figure(value=0.6, patients=2),
    }
    sums, left = released(Update({"a": Sum([3, 4], [9, 10]), "unasked": Sum(1, 99)}, results))
    assert sums == {"a": [0, 4], "b": 0}
    assert left["federated/auc"] == Figure(value=0.9, patients=10)
    assert left["federated/recall"] == Figure(value=None, patients=None, reason="withheld: fewer than 10 patients")
    assert left["curves/federated/roc"].x == ()
    assert "subgroups/device/Rare/auc" not in left


def test_under_differential_privacy_only_noised_sums_leave():
    update = Update({"a": Sum([3, 4], 500), "b": Sum(5, 10, noised=True)}, {"x/auc": Figure(value=1, patients=500)})
    sums, results = released(update, privacy=Privacy(epsilon=1), final=True)
    assert sums == {"a": [0, 0], "b": 5}
    assert (results["federated/auc"].value, "x/auc" in results) == (None, False)
    assert released(Update({"b": Sum(5, 9, noised=True)}), privacy=Privacy(epsilon=1))[0]["b"] == 0


def test_a_site_names_only_allowed_biomarkers_that_enough_patients_have(tmp_path):
    frame = pd.DataFrame({"patient": range(12), "iop": 15, "age": 60, "field_md": [-1] * 9 + [None] * 3})
    site = make_site(tmp_path, "a", frame, biomarkers=("iop", "field_md"))
    assert "age" not in site.exams()
    assert list(describe(site, "", private=False).biomarkers) == ["iop"]
    assert (describe(site, "", private=False).patients, describe(site, "", private=True).patients) == (12, None)


@pytest.mark.parametrize("policy", [{"tasks": ("other",)}, {"models": ("mlp",)}, {"max_rounds": 2}])
def test_a_site_refuses_what_its_policy_does_not_allow(tmp_path, policy):
    sites = [*toy_sites(tmp_path, 10, 30), toy_site(tmp_path, "strict", 70, **policy)]
    record, weight = run_toy(sites, tmp_path / "out")
    assert weight == pytest.approx(0.175, abs=1e-6)
    assert f"`{next(iter(policy))}`" in record["problems"][0]["cause"]
    assert sites[2].models.tasks() == []


def test_a_withheld_figure_stays_readable_at_the_site(tmp_path):
    sites = [*toy_sites(tmp_path, 10, 30), toy_site(tmp_path, "small", 70, patients=3)]
    record, _ = run_toy(sites, tmp_path / "out")
    assert "fewer than 10" in record["sites"]["small"]["federated"]["auc"]["reason"]
    assert json.loads(sites[2].results_file("toy").read_text())["federated/auc"]["value"] == 0.75


@pytest.fixture
def log(tmp_path):
    sites = toy_sites(tmp_path, 10, 30)
    grid = toy.Tampered(sites)
    run_toy(sites, tmp_path / "out", grid)
    log = AuditLog(sites[0])
    assert [entry["reply"] for entry in log.entries()] == [r.topic for site, _, r in grid.traffic if site == "s00"]
    return log


EDITS = {
    "changed": lambda lines: [*lines[:3], lines[3].replace("train", "other"), *lines[4:]],
    "removed": lambda lines: lines[:2] + lines[3:],
    "swapped": lambda lines: [lines[1], lines[0], *lines[2:]],
    "cut off": lambda lines: lines[:-2],
    "emptied": lambda lines: [],
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_audit_log_does_not_verify(log, edit):
    log.path.write_text("".join(EDITS[edit](log.path.read_text().splitlines(keepends=True))))
    for _ in range(2):  # later entries do not hide it
        with pytest.raises(Failure, match="removed"):
            list(log.entries())
        log.append({})


def test_the_log_survives_a_power_cut(log):
    before = list(log.entries())
    log.path.write_text(log.path.read_text() + '{"number": 99, "ti')
    (log.site.keys / "audit-head.json").write_text("")
    assert list(log.entries()) == before
    log.append({})
    assert list(log.entries())[:-1] == before


def test_a_run_cannot_ask_for_token_privacy():
    task, token = Task(**toy.TASK), Privacy(epsilon=1000, delta=0.5)
    assert admit(Policy(), task, token) == Privacy(epsilon=10, delta=1e-5)
    assert admit(Policy(privacy=Privacy(epsilon=2)), task, token).epsilon == 2


def test_a_budget_that_runs_out_in_a_task_keeps_the_rounds_that_were_paid_for(tmp_path, monkeypatch):
    answer = toy.ToyNode.answer

    def charging(node, step):
        if step.round:
            Mechanism(node.site, step, steps=2, rate=1).charge(1)
        return answer(node, step)

    monkeypatch.setattr(toy.ToyNode, "answer", charging)
    sites = [toy_site(tmp_path, "a", 20, privacy=Privacy(epsilon=3))]
    record, weight = run_toy(sites, tmp_path / "first")
    assert weight == pytest.approx(0.15, abs=1e-6)
    assert [(problem["round"], "spent" in problem["cause"]) for problem in record["problems"]] == [(3, True)]
    with pytest.raises(Failure, match="is spent"):
        run_toy(sites, tmp_path / "second")


def mechanism(site, epsilon=3, steps=40):
    return Mechanism(site, instruction(privacy=Privacy(epsilon=epsilon)), steps=steps, rate=0.25)


def test_epsilon_agrees_with_opacus_and_is_kept_across_restarts(tmp_path):
    site, accountant = toy_site(tmp_path, "a", 10), RDPAccountant()
    for epsilon, steps in (3, 15), (3, 25), (1, 10):
        noise = mechanism(Site.open(site.folder), epsilon)
        noise.charge(steps)
        for _ in range(steps):
            accountant.step(noise_multiplier=noise.noise, sample_rate=0.25)
        assert read_ledger(site).epsilon == pytest.approx(accountant.get_epsilon(1e-5))
    assert read_ledger(site).epsilon > 3


def test_a_site_stops_when_its_budget_is_spent(tmp_path):
    site = toy_site(tmp_path, "a", 10, privacy=Privacy(epsilon=3))
    mechanism(site).charge(40)
    assert 2.95 < read_ledger(site).epsilon <= 3
    with pytest.raises(Refusal, match="budget of epsilon 3 is spent"):
        mechanism(Site.open(site.folder)).charge(1)


def test_one_patient_moves_the_sum_by_at_most_the_bound_and_noise_is_paid_for(tmp_path):
    noise, rows = mechanism(toy_site(tmp_path, "a", 10)), np.random.default_rng(0).normal(size=(5, 20_000))
    for extreme in rows[0] * 1e6, rows[0] * np.nan, rows[0] * np.inf:
        moved = noise.clipped_sum(np.vstack([rows, extreme])) - noise.clipped_sum(rows)
        assert np.linalg.norm(moved) <= noise.clip + 1e-9
    noise.charge(1)
    assert np.std(noise.noised_sum(rows) - noise.clipped_sum(rows)) == pytest.approx(noise.noise, rel=0.05)
    with pytest.raises(ValueError, match="not charged"):
        noise.noised_sum(rows)
