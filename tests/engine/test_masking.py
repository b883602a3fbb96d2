import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glaucofed_clients.masker import Masker
from glaucofed_clients.site import Site
from glaucofed_common import fixedpoint, masking
from glaucofed_common.errors import Failure, Refusal
from glaucofed_common.messages import SumSpec
from glaucofed_common.runfile import MAX_SITES
from glaucofed_common.wire import Packet, Topic
from tests.engine.toy import Tampered, run_toy, toy_site, toy_sites

STEPS = [Topic.KEYS, Topic.SHARES, Topic.STEP, Topic.UNMASK]
GONE = Packet(Topic.REFUSED, {"cause": "gone"})
SPECS = {"x": SumSpec((2000,), -1, 1)}


@pytest.fixture(scope="module")
def twenty(tmp_path_factory):
    return toy_sites(tmp_path_factory.mktemp("sites"), *range(10, 30))


def one_round(sites, out, drops):
    """The averaged IOP, where each site of `drops` fails at its step of the training round."""

    def tamper(site, request, reply):
        final = request.body.get("instruction", {}).get("final")
        return GONE if drops.get(site) == reply.topic and not final else reply

    grid = Tampered(sites, tamper)
    return run_toy(sites, out, grid, task={"rounds": 1})[1] * 200, grid


@pytest.mark.parametrize("count", [3, 4, 7, 20])
@pytest.mark.parametrize("step", [None, *STEPS])
def test_the_masked_sum_is_the_plain_one_when_a_site_drops(twenty, tmp_path, count, step):
    mean, _ = one_round(twenty[:count], tmp_path, {"s00": step})
    counted = range(10 if step in (None, Topic.UNMASK) else 11, 10 + count)
    assert mean == pytest.approx(np.mean(counted), abs=1e-3)


@pytest.mark.parametrize("count", [13, 20])
def test_the_masked_sum_is_the_plain_one_when_a_site_drops_at_every_step(twenty, tmp_path, count):
    mean, _ = one_round(twenty[:count], tmp_path, dict(zip(["s00", "s01", "s02", "s03"], STEPS, strict=True)))
    assert mean == pytest.approx(np.mean(range(13, 10 + count)), abs=1e-3)


def test_when_too_many_drop_for_the_masks_the_rest_start_the_round_again(twenty, tmp_path):
    mean, _ = one_round(twenty[:5], tmp_path, {"s00": Topic.STEP, "s01": Topic.STEP})
    assert mean == pytest.approx(13, abs=1e-3)


def test_among_five_sites_a_server_cannot_narrow_one_down_to_two_peers(tmp_path):
    maskers, _, inbox = agreed(tmp_path, "abcde")
    with pytest.raises(Refusal, match="too few"):
        masked_words(maskers["a"], {peer: inbox["a"][peer] for peer in "bc"}, 0.5)


def test_masking_adds_three_exchanges_and_fresh_masks(twenty, tmp_path):
    blobs = []
    for out in "ab":
        _, grid = one_round(twenty[:3], tmp_path / out, {})
        replies = [reply for site, _, reply in grid.traffic if site == "s00" and reply.topic in STEPS]
        assert [reply.topic for reply in replies] == [*STEPS, Topic.STEP]  # the last step has no sums to mask
        blobs.append(replies[2].blob)
    assert blobs[0] != blobs[1]


def agreed(tmp_path, names="abcd"):
    maskers = {name: Masker(Site.create(tmp_path / name, name)) for name in names}
    adverts = {name: masker.advertise("round") for name, masker in maskers.items()}
    sealed = {name: masker.share("round", adverts) for name, masker in maskers.items()}
    inbox = {name: {peer: sealed[peer][name] for peer in names if peer != name} for name in names}
    return maskers, adverts, inbox


def masked_words(masker, inbox, value):
    words = fixedpoint.encode({"x": np.full(2000, value)}, SPECS)
    masker.mask("round", inbox, words)
    return words


def test_a_reply_that_comes_after_its_site_was_dropped_reveals_nothing(tmp_path):
    maskers, adverts, inbox = agreed(tmp_path)
    words = {name: masked_words(masker, inbox[name], 0.5) for name, masker in maskers.items()}
    shares = {name: maskers[name].reveal("round", list("abc")) for name in "abc"}

    factors = masking.lagrange({name: masking.positions(adverts)[name] for name in "abc"})
    secret = masking.rebuild({name: shares[name]["d"] for name in "abc"}, factors)
    assert masking.public_key(secret) == adverts["d"].mask_key
    pairs = fixedpoint.zeros(SPECS)
    masking.add_pair_masks(pairs, "d", secret, {name: adverts[name] for name in "abc"}, "round")
    fixedpoint.add(words["d"], pairs, -1)
    assert np.unpackbits(words["d"]["64"].view(np.uint8)).mean() == pytest.approx(0.5, abs=0.01)

    for name in "abc":  # nor does anyone hand over its seed now
        with pytest.raises(Refusal):
            maskers[name].reveal("round", list("abcd"))


def test_a_restarted_site_repeats_its_answer_but_masks_nothing_else(tmp_path):
    maskers, adverts, inbox = agreed(tmp_path)
    first = masked_words(maskers["a"], inbox["a"], 0.5)
    restarted = Masker(Site.open(tmp_path / "a"))
    assert restarted.advertise("round") == adverts["a"]
    assert (masked_words(restarted, inbox["a"], 0.5)["64"] == first["64"]).all()
    with pytest.raises(Refusal, match="used already"):
        masked_words(restarted, inbox["a"], 0.25)


def test_a_site_will_not_be_singled_out(tmp_path):
    maskers, _, inbox = agreed(tmp_path)
    with pytest.raises(Refusal, match="too few"):
        masked_words(maskers["a"], {"b": inbox["a"]["b"]}, 0.5)
    with pytest.raises(Refusal, match="altered"):
        masked_words(maskers["a"], inbox["a"] | {"b": inbox["b"]["a"]}, 0.5)
    masked_words(maskers["a"], inbox["a"], 0.5)
    with pytest.raises(Refusal, match="too few"):
        maskers["a"].reveal("round", ["a", "a", "a"])


def test_swapped_and_unsigned_peer_keys_are_refused(tmp_path):
    maskers, _, _ = agreed(tmp_path, "abc")
    adverts = {name: masker.advertise("next") for name, masker in maskers.items()}
    stranger = Masker(Site.create(tmp_path / "stranger", "b")).advertise("next")
    with pytest.raises(Refusal, match="'b' signs with a key that this site does not know"):
        maskers["a"].share("next", adverts | {"b": stranger})
    with pytest.raises(Refusal, match="not signed"):
        maskers["a"].share("next", adverts | {"b": adverts["b"].model_copy(update={"mask_key": stranger.mask_key})})


def test_a_policy_can_forbid_unmasked_rounds(tmp_path):
    sites = [toy_site(tmp_path, name, 20, require_masking=True) for name in "abc"]
    assert run_toy(sites, tmp_path / "masked")[0]["protection"]["masked"]
    with pytest.raises(Failure, match="policy requires masking"):
        run_toy(sites, tmp_path / "plain", task={"aggregation": "median"}, masking=False)


@given(st.floats(1e-3, 1e15), st.floats(-1, 1), st.sampled_from([32, 64]))
def test_the_most_sites_at_their_bound_cannot_overflow(bound, fraction, bits):
    specs = {"x": SumSpec((3,), -bound, bound, bits)}
    values = np.array([bound, -bound, fraction * bound])
    total, words = fixedpoint.zeros(specs), fixedpoint.encode({"x": values}, specs)
    for _ in range(MAX_SITES):
        fixedpoint.add(total, words)
    mean = fixedpoint.decode(total, specs, MAX_SITES)["x"] / MAX_SITES
    assert mean == pytest.approx(values, abs=bound * 2.0 ** (10 - min(bits, 60)))


@pytest.mark.parametrize("value", [1.01, -0.01, np.nan, np.inf])
def test_a_term_out_of_range_is_refused_and_never_clipped(value):
    with pytest.raises(fixedpoint.OutOfRange):
        fixedpoint.encode({"x": np.array(value)}, {"x": SumSpec((), 0, 1)})
