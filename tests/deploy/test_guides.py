import json
import re
from contextlib import ExitStack

import pytest

from tests.guides import Terminal, blocks, free_port

OPERATOR, HOSPITAL = "docs/operator.md", "docs/hospital.md"
INIT = "site init north --enrolment north.enrolment"
# A new site's salt is random. It picks the validation patients, who decide whether a preference is kept.
FIXED_SALT = {INIT: f"""{INIT}\nsed -i 's/^salt = .*/salt = "north"/' north/site.toml"""}


@pytest.mark.system
def test_the_operators_and_the_hospitals_guides_lead_to_a_preference_on_a_device(tmp_path):
    with ExitStack() as stack:
        operator = stack.enter_context(Terminal(tmp_path, {"8443": free_port()}))
        north, _, east = hospitals = [
            stack.enter_context(Terminal(tmp_path, FIXED_SALT | {"north": name, "--seed 1": f"--seed {seed}"}))
            for seed, name in enumerate(["north", "south", "east"], start=1)
        ]
        operator.follow(OPERATOR, "Set up the server")
        for hospital in hospitals:
            assert ", connected" in hospital.follow(HOSPITAL, "Join")
            assert re.search(r"ok +broker +Mosquitto, with TLS", hospital.follow(HOSPITAL, "Add data"))

        assert len(re.findall(r"\bonline\b", operator.follow(OPERATOR, "Train"))) == 3
        task = json.loads((tmp_path / "first" / "results.json").read_text())["tasks"]["diagnosis"]
        assert task["protection"]["masked"] and task["mean"]["federated"]["auc"] > 0.7
        assert (tmp_path / "first" / "report.html").exists()

        shown = north.follow(HOSPITAL, "Use the model")
        assert f"version 1, preference {task['preference']['version']}" in shown and task["preference"]["version"] > 0
        risk, without = re.search(r"Risk (\S+) with the preference, (\S+) without", shown).groups()
        assert risk != without

        sites = json.loads(operator.follow(OPERATOR, "Renew or revoke a site").splitlines()[-1])["sites"]
        assert {site["name"]: site["state"] for site in sites} == {
            "north": "online",
            "south": "online",
            "east": "revoked",
        }
        assert "revoked" in east.run("glaucofed site check east || true")

    assert (len(blocks(OPERATOR)), len(blocks(HOSPITAL))) == (3, 3), "a block of a guide is not followed above"
