import json
from dataclasses import replace

import numpy as np
import pytest

from glaucofed_clients.responder import Responder
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.modelfolder import load_model
from glaucofed_common.wire import Packet, Topic
from glaucofed_server.events import read_events
from tests.engine.toy import Tampered, run_toy, toy_site, toy_sites, with_words

THREE_ROUNDS = 0.875  # of the way to the mean


def is_training(reply, request):
    return reply.topic == Topic.STEP and request.body["instruction"]["step"] == "train"


def test_averaging_gives_exact_numbers_and_leaves_integers_alone(tmp_path):
    sites = toy_sites(tmp_path, 10, 30)
    record, weight = run_toy(sites, tmp_path / "out")
    assert weight == pytest.approx(0.2 * THREE_ROUNDS, abs=1e-6)
    assert load_model(tmp_path / "out/models/toy").weights["steps"].tolist() == [7]
    assert record["sites"]["s00"]["federated"]["auc"]["value"] == 0.75
    assert [point["loss"] for point in record["history"]] == [1, 1, 1]


def test_neither_masking_nor_the_order_of_sites_changes_the_hash(tmp_path):
    sites = toy_sites(tmp_path, 11.1, 23.7, 17.3)
    masked, _ = run_toy(sites, tmp_path / "a")
    plain, _ = run_toy(sites[::-1], tmp_path / "b", masking=False)
    assert (masked["protection"]["masked"], plain["protection"]["masked"]) == (True, False)
    assert masked["protection"]["protected"] == plain["protection"]["exposed"] == ["iop"]
    assert masked["hash"] == plain["hash"]


def test_frozen_arrays_travel_once_per_site(tmp_path):
    sites = toy_sites(tmp_path, 10, 20, 30)
    grid = Tampered(sites)
    run_toy(sites, tmp_path / "out", grid)
    assert sorted(site for site, request, _ in grid.traffic if request.frozen) == ["s00", "s01", "s02"]


@pytest.mark.parametrize("optimiser", ["fedavgm", "fedadam"])
def test_server_optimisers_reach_the_same_optimum(tmp_path, optimiser):
    _, weight = run_toy(toy_sites(tmp_path, 10, 30), tmp_path / "out", task={"optimiser": optimiser, "rounds": 80})
    assert weight == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(("aggregation", "centre"), [("mean", 0.272), ("median", 0.14), ("trimmed_mean", 0.46 / 3)])
def test_robust_aggregation_ignores_an_extreme_site(tmp_path, aggregation, centre):
    sites = toy_sites(tmp_path, 10, 12, 14, 20, 80)
    _, weight = run_toy(sites, tmp_path / "out", task={"aggregation": aggregation, "rounds": 1}, masking=False)
    assert weight == pytest.approx(centre / 2, abs=1e-6)


FAULTS = {
    "wrong shape": lambda words: words | {"32": words["32"][:-1]},
    "floats with NaN": lambda words: words | {"32": np.full(3, np.nan, np.float32)},
    "negative count": lambda words: words | {"64": -words["64"]},
    "false count": lambda words: words | {"64": words["64"] * np.uint64(50)},
    "out of range": lambda words: words | {"32": np.full(3, 2**30, np.uint32)},
    "huge norm": lambda words: words | {"32": np.full(3, 2**22, np.uint32)},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_update_never_reaches_the_model_and_its_site_is_named(tmp_path, fault):
    def tamper(site, request, reply):
        return with_words(reply, FAULTS[fault]) if site == "s02" and is_training(reply, request) else reply

    sites = toy_sites(tmp_path, 8, 12, 70)
    record, weight = run_toy(sites, tmp_path / "out", Tampered(sites, tamper), masking=False)
    assert weight == pytest.approx(0.1 * THREE_ROUNDS, abs=1e-6)
    assert {problem["site"] for problem in record["problems"]} == {"s02"}


def test_a_corrupt_masked_update_stops_the_task_instead_of_giving_a_wrong_sum(tmp_path):
    def tamper(site, request, reply):
        corrupt = site == "s02" and is_training(reply, request)
        return with_words(reply, lambda words: {bits: ~vector for bits, vector in words.items()}) if corrupt else reply

    sites = toy_sites(tmp_path, 10, 20, 30)
    with pytest.raises(Failure, match="the total was refused"):
        run_toy(sites, tmp_path / "out", Tampered(sites, tamper))
    assert not (tmp_path / "out/models").exists()


def test_a_slow_site_is_named_and_the_round_closes_on_the_quorum(tmp_path):
    def tamper(site, request, reply):
        return None if site == "s02" and is_training(reply, request) else reply

    sites = toy_sites(tmp_path, 10, 30, 70)
    record, weight = run_toy(sites, tmp_path / "out", Tampered(sites, tamper), deadline=0.5)
    assert weight == pytest.approx(0.2 * THREE_ROUNDS, abs=1e-6)
    assert record["problems"][0] == {
        "site": "s02",
        "step": "train",
        "round": 1,
        "cause": "it gave no answer within the deadline of 0.5 s",
    }
    assert sites[2].models.tasks() == ["toy"]


def test_below_the_quorum_the_run_fails_with_each_cause(tmp_path):
    def tamper(site, request, reply):
        return (
            Packet(Topic.REFUSED, {"cause": "the disk is full"}) if site != "s00" and reply.topic == "step" else reply
        )

    sites = toy_sites(tmp_path, 10, 20, 30)
    with pytest.raises(Failure, match=r"(?s)1 sites answered.*s01: the disk is full.*s02: the disk is full"):
        run_toy(sites, tmp_path / "out", Tampered(sites, tamper))
    assert json.loads((tmp_path / "out/results.json").read_text())["tasks"]["toy"]["status"] == "failed"


def test_a_late_site_joins(tmp_path, monkeypatch):
    monkeypatch.setattr("glaucofed_server.exchange.LOOK_EVERY", 0)

    def tamper(site, request, reply):
        if is_training(reply, request):
            grid.offline.clear()
        return reply

    sites = toy_sites(tmp_path, 10, 20, 30)
    grid = Tampered(sites, tamper)
    grid.offline.add("s02")
    record, _ = run_toy(sites, tmp_path / "out", grid, deadline=0.5)
    rounds = [event["sites"] for event in read_events(tmp_path / "out") if event["event"] == "round"]
    assert rounds[0] == ["s00", "s01"]
    assert rounds[-2] == ["s00", "s01", "s02"]
    assert record["problems"][0]["cause"] == "it is offline"


def test_a_site_that_fails_to_describe_itself_once_still_joins(tmp_path):
    faults = [Packet(Topic.REFUSED, {"cause": "busy"})]

    def tamper(site, request, reply):
        return faults.pop() if faults and (site, reply.topic) == ("s02", Topic.DESCRIBE) else reply

    sites = toy_sites(tmp_path, 10, 20, 30)
    record, weight = run_toy(sites, tmp_path / "out", Tampered(sites, tamper))
    assert (weight, record["protection"]["masked"]) == (pytest.approx(0.2 * THREE_ROUNDS, abs=1e-6), True)


def test_the_quorum_and_masking_are_never_lowered(tmp_path):
    sites = toy_sites(tmp_path, 10, 20, 30)
    grid = Tampered(sites)
    grid.offline = {"s01", "s02"}
    with pytest.raises(Failure, match=r"(?s)did not start.*s02: it is offline"):
        run_toy(sites, tmp_path / "a", grid, deadline=0.5)
    with pytest.raises(Failure, match="the quorum is 2"):
        run_toy(sites, tmp_path / "b", grid, deadline=0.5, quorum=1, masking=True)
    assert Topic.STEP not in {request.topic for _, request, _ in grid.traffic}


def test_a_run_that_trained_nothing_fails_and_says_why(tmp_path):
    sites = [toy_site(tmp_path, name, 20, patients=9) for name in "ab"]
    with pytest.raises(Failure, match=r"trained nothing.*min_patients"):
        run_toy(sites, tmp_path / "out")


def test_small_and_held_out_sites_add_nothing_and_still_get_the_model(tmp_path):
    sites = [*toy_sites(tmp_path, 10, 30, 50), toy_site(tmp_path, "small", 70, patients=9)]
    record, weight = run_toy(sites, tmp_path / "out", task={"holdout": ["s02"]})
    assert weight == pytest.approx(0.2 * THREE_ROUNDS, abs=1e-6)
    assert {site.models.load("toy").hash for site in sites} == {record["hash"]}
    assert record["sites"]["small"]["federated"]["auc"]["value"] is None


@pytest.mark.parametrize("settings", [{}, {"masking": False, "task": {"aggregation": "median"}}])
def test_a_killed_controller_resumes_to_the_same_hash_without_repeating_rounds(tmp_path, settings):
    def kill(site, request, reply):
        if is_training(reply, request) and request.body["instruction"]["round"] == 3:
            raise KeyboardInterrupt
        return reply

    sites = toy_sites(tmp_path, 11.1, 23.7, 17.3)
    undisturbed, _ = run_toy(sites, tmp_path / "a", **settings)
    with pytest.raises(KeyboardInterrupt):
        run_toy(sites, tmp_path / "b", Tampered(sites, kill), **settings)
    grid = Tampered(sites)
    resumed, _ = run_toy(sites, tmp_path / "b", grid, **settings)
    assert (resumed["hash"], resumed["history"]) == (undisturbed["hash"], undisturbed["history"])
    assert {asked.body["instruction"]["round"] for _, asked, reply in grid.traffic if is_training(reply, asked)} == {3}


def test_a_folder_of_another_run_or_a_later_format_is_refused(tmp_path):
    sites = toy_sites(tmp_path, 10, 30)
    run_toy(sites, tmp_path / "out")
    with pytest.raises(InputError, match="holds another run"):
        run_toy(sites, tmp_path / "out", seed=1)
    (tmp_path / "out/checkpoints/run.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="upgrade glaucofed"):
        run_toy(sites, tmp_path / "out")


def test_versions_that_cannot_work_together_say_so(tmp_path):
    reply = Responder(toy_site(tmp_path, "a", 10)).respond(replace(Packet(Topic.DESCRIBE), protocol=99))
    assert "protocol 99; install the same release" in reply.body["cause"]
