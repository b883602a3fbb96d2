import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from glaucofed_clients.agent.status import status as site_status
from glaucofed_clients.site import Site
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.status import status
from tests.deploy.consortium import NAMES, Deployment, undisturbed_hash, write_run
from tests.guides import free_port, wait_for

pytestmark = pytest.mark.system

OUTAGE_SECONDS = 120
NEAR, FAR = "10.77.0.1", "10.77.0.2"  # in namespaces of this test's own, which have no route out


def alive(process):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def test_a_run_survives_every_kill_unaided_with_the_same_hash(tmp_path):
    run_file, server = write_run(tmp_path, rounds=14), Server.create(tmp_path / "server", port=free_port())
    with ExitStack() as stack:
        consortium = Deployment(tmp_path, server, stack)
        consortium.start_all(run_file)
        wait_for(lambda: any("loss" in event for event in consortium.rounds()), 180, "training to begin")

        consortium.processes["south"].kill()
        consortium.processes["south"].wait()
        consortium.start_site("south")
        consortium.next_round(55)  # stock Flower refuses a restarted node for a minute
        consortium.next_round(55)  # south may have sent its last answer to the first before it died

        os.kill(status(server).processes.controller, signal.SIGKILL)
        consortium.next_round()

        before = status(server).processes
        os.kill(before.supervisor, signal.SIGSTOP)  # or it would have the SuperLink back within seconds
        os.kill(before.superlink, signal.SIGKILL)
        down = time.monotonic()
        expected = undisturbed_hash(run_file, tmp_path)
        time.sleep(max(OUTAGE_SECONDS - (time.monotonic() - down), 0))
        assert "cannot reach" in site_status(Site.open(tmp_path / "north")).problem
        os.kill(before.supervisor, signal.SIGCONT)
        consortium.next_round()

        before = status(server).processes
        consortium.processes["server"].kill()
        wait_for(lambda: not alive(before.superlink) and not alive(before.controller), what="the children to end")
        consortium.start_server()  # as systemd would

        record = consortium.finish()
        assert record["hash"] == expected and record["protection"]["masked"] and not record["problems"]
        assert all(event["sites"] == sorted(NAMES) for event in consortium.rounds())

        for name in "north", "server":
            consortium.processes[name].terminate()
            assert consortium.processes[name].wait(60) == 0
    lines = (tmp_path / "server.log").read_text().splitlines()
    logged = [json.loads(line) for line in lines if not line.startswith(("Sites connect", "Operator's", "Metrics"))]
    assert {"round", "the superlink died, and will be started again"} <= {entry["message"] for entry in logged}


@contextmanager
def two_hosts(folder, delay_ms):
    """Two network namespaces, joined by a wire with this delay each way. Gives the prefix of a command in each."""
    near, far, wire = names = [f"glaucofed-{os.getpid()}-{place}" for place in ("near", "far", "wire")]
    with ExitStack() as stack:
        for name in names:
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        for host, address, tap in (near, NEAR, "tap-a"), (far, FAR, "tap-b"):
            steps = f"""
                link add to-{tap} type veth peer name eth0 netns {host}
                tuntap add {tap} mode tap
                link add br-{tap} up type bridge
                link set {tap} up master br-{tap}
                link set to-{tap} up master br-{tap}
            """
            subprocess.run(["ip", "-n", wire, "-batch", "-"], input=steps, text=True, check=True)
            steps = f"link set lo up\nlink set eth0 up\naddress add {address}/24 dev eth0\n"
            subprocess.run(["ip", "-n", host, "-batch", "-"], input=steps, text=True, check=True)
        hub = folder / "hub"
        for words in (
            ["vde_switch", "--hub", "--tap", "tap-a", "--sock", hub],
            ["wirefilter", "-v", f"{hub}:tap://tap-b", "-d", str(delay_ms)],
        ):
            process = subprocess.Popen(["ip", "netns", "exec", wire, *words], stdin=subprocess.PIPE)
            stack.callback(process.communicate)
            stack.callback(process.kill)
            wait_for((hub / "ctl").exists, what="the hub")
        yield ["ip", "netns", "exec", near], ["ip", "netns", "exec", far]


def traced(log):
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect", "-e", "signal=none", "-A", "-o", log]


def test_a_run_survives_delay_and_a_partition_and_contacts_no_other_host(tmp_path):
    names = NAMES[:2]
    run_file, server = write_run(tmp_path, 4, names), Server.create(tmp_path / "server", hosts=[NEAR])
    with two_hosts(tmp_path, delay_ms=100) as (near, far), ExitStack() as stack:
        places = {"server": near, "run": near, "north": near, "south": far}
        prefixes = {name: [*place, *traced(tmp_path / f"{name}.trace")] for name, place in places.items()}
        consortium = Deployment(tmp_path, server, stack, prefixes)
        consortium.start_all(run_file, names)
        wait_for(lambda: any("loss" in event for event in consortium.rounds()), 180, "training to begin")
        connect = (
            f"import socket, time; t = time.time(); socket.create_connection(('{NEAR}', 8443)); print(time.time() - t)"
        )
        assert float(subprocess.check_output([*far, "python3", "-c", connect])) > 0.19  # the wire counts whole ms

        rules = "table inet cut { chain in { type filter hook input priority 0; iifname eth0 drop; }; }"
        subprocess.run([*far, "nft", rules], check=True)
        expected = undisturbed_hash(run_file, tmp_path)
        wait_for(lambda: status(server).runs[0].waiting_for == ["south (offline)"], what="the server to notice")
        wait_for(lambda: not site_status(Site.open(tmp_path / "south")).connected, what="the site to notice")
        subprocess.run([*far, "nft", "delete table inet cut"], check=True)

        record = consortium.finish()
    assert record["hash"] == expected and not record["problems"]
    traces = "".join(trace.read_text() for trace in tmp_path.glob("*.trace"))
    contacted = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', traces))
    assert NEAR in contacted and contacted <= {NEAR, "127.0.0.1", "::1"}
